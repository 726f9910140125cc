import os
import time

import pytest

from tests.support import wheels
from tests.support.client import git, write_files
from tpi.node import interpreters
from tpi.node.environments import packages, store, upkeep

INSTALL, TOP = "pip install -r requirements.txt", {"requirements.txt": "top\n"}
DEP_FILE = "$(python -c 'import dep; print(dep.__file__)')"


def saved(node):
    return [store.Saved(note.parent) for note in node.disk.glob("tpi-envs-*/saved/*/*/note.json")]


def test_the_second_job_reuses_until_something_unpinned_has_a_release(node, index):
    first = node.run(INSTALL, "top", files=TOP)
    assert (first.reused, first.last, first.packages) == (0, "top 1.0", {"dep": "1.0", "top": "1.0"})

    index.release("dep", "2.0rc1")
    files = {"requirements.txt": "\ufeff# Saved on Windows.\r\ntop  # The model.\r\n"}
    second = node.run("python -m pip install -q -r $PWD/requirements.txt && top", files=files, env={"LR": "1"})
    assert (second.reused, second.last, second.packages) == (1, "top 1.0", first.packages)

    index.release("dep", "2.0")
    third = node.run(INSTALL, "dep", files=TOP)
    assert (third.reused, third.last) == (0, "dep 2.0")
    assert "changed upstream: dep." in third.log

    for earlier in ({"rerun_of": first}, {"retry_of": first}):
        again = node.run(INSTALL, "dep", files=TOP, **earlier)
        assert (again.reused, again.last) == (1, "dep 1.0")

    upkeep.attend(keep_for=0)
    assert not saved(node)
    assert node.run(INSTALL, "dep", files=TOP, rerun_of=first).last == "dep 1.0"
    assert node.run(INSTALL, "dep", files=TOP).last == "dep 2.0"


def test_what_is_pinned_asks_no_index_and_fresh_installs_anew(node, index):
    files = {"requirements.txt": "top==1.0\n-r more/base.txt\n", "more/base.txt": "dep==1.0\n"}
    node.run(INSTALL, files=files)
    index.requests.clear()
    assert node.run(INSTALL, files=files).reused == 1
    assert not index.requests
    assert node.run(INSTALL, files=files, fresh=True).reused == 0

    index.release("dep", "2.0")
    assert node.run(INSTALL, "dep", files=files | {"more/base.txt": "dep==2.0\n"}).last == "dep 2.0"


def test_no_job_alters_the_environment_of_another(node, tmp_path):
    node.run(INSTALL, files=TOP)
    waiting = node.start(INSTALL, f"until [ -e {tmp_path}/go ]; do sleep 0.05; done", "dep", files=TOP)
    vandal = [
        f"file={DEP_FILE}; cp -p $file before",
        'sed s/1.0/6.6/ before > $file; touch -r before $file; rm -r "${file%/*}"/__pycache__',  # Same size, same time.
        'rm "${file%/*}"/top.py; echo "raise SystemExit" > "${file%/*}"/stray.py',
        "dep",
    ]
    assert node.run(INSTALL, *vandal, files=TOP).last == "dep 6.6"
    (tmp_path / "go").touch()
    assert waiting.end().last == "dep 1.0"

    (environment,) = saved(node)
    check = "! python -c 'import stray' 2>/dev/null && echo $(top) $(dep)"
    jobs = [
        node.start(INSTALL, check, f"until [ -e {tmp_path}/end ]; do sleep 0.05; done", files=TOP) for _ in range(3)
    ]
    while os.listdir(environment.used):
        time.sleep(0.05)
    (tmp_path / "end").touch()
    assert [job.end().last for job in jobs] == ["top 1.0 dep 1.0"] * 3


def test_jobs_that_start_together_install_once(node):
    jobs = [node.start(INSTALL, "top", files=TOP, env={"SEED": str(seed)}) for seed in range(4)]
    assert sorted(job.end().reused for job in jobs) == [0, 1, 1, 1]
    assert {job.last for job in jobs} == {"top 1.0"}


def test_later_installs_are_reused_unless_the_job_has_changed_its_environment(node, index):
    index.release("extra", "1.0")
    commands = ["pip install top", "pip install extra"]
    node.run(*commands)
    assert node.run(*commands, "extra").reused == 2
    changed = node.run(commands[0], f"rm {DEP_FILE}", commands[1], "! dep 2>/dev/null")
    assert changed.reused == 1
    assert node.run(*commands, "dep").last == "dep 1.0"


@pytest.mark.parametrize("install", ["pip install", "uv pip install"])
def test_a_branch_of_git_is_followed_and_a_rerun_keeps_its_commit(node, tmp_path, install):
    repository = write_files(tmp_path / "lib", wheels.project("lib", "1.0"))
    git(repository, "init", "--initial-branch=main")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "One")
    commands = [f"{install} git+file://localhost{repository}@main", "lib"]
    first = node.run(*commands)
    assert first.packages["lib"].endswith(git(repository, "rev-parse", "HEAD").strip())
    assert node.run(*commands).reused == 1

    write_files(repository, wheels.project("lib", "2.0"))
    git(repository, "commit", "-am", "Two")
    assert node.run(*commands).last == "lib 2.0"
    upkeep.attend(keep_for=0)
    assert node.run(*commands, rerun_of=first).last == "lib 1.0"


@pytest.mark.parametrize("install", ["pip install -e .", "uv sync"])
def test_an_editable_project_is_each_jobs_own_and_its_dependencies_are_reused(node, install):
    first = node.run(install, files=wheels.project("mine", "1.0", "top"))
    second = node.run(install, "cd / && mine", files=wheels.project("mine", "1.0", "top"))
    assert (second.reused, second.last) == (1, f"{second.record.work}/mine.py")
    assert second.packages == first.packages == {"dep": "1.0", "mine": "1.0 @ local", "top": "1.0"}
    assert "top" not in node.run(install, files=wheels.project("mine", "1.0", "dep")).packages


def test_uv_uses_the_jobs_environment_and_a_rerun_gets_the_lock_that_it_made(node, index):
    files = {
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["top"]\n'
    }
    commands = ["uv run --no-dev top", "source .venv/bin/activate", "dep"]
    first = node.run(*commands, files=files)
    assert first.last == "dep 1.0"
    assert not os.path.lexists(first.record.work / ".venv")
    assert node.run(*commands, files=files).reused == 1

    index.release("dep", "2.0")
    assert node.run(*commands, files=files).last == "dep 2.0"
    assert node.run(*commands, "uv run dep", files=files, rerun_of=first).last == "dep 1.0"


def test_a_failed_install_is_not_saved_and_one_that_goes_elsewhere_is_left_to_pip(node):
    assert "No matching distribution found for absent" in node.run("pip install absent", status=1).log
    elsewhere = node.run("pip install --target vendor top")
    assert (elsewhere.record.work / "vendor/top.py").exists()
    assert not saved(node)


def test_with_no_answer_from_the_index_the_last_versions_are_used(node, index):
    node.run(INSTALL, files=TOP)
    index.close()
    job = node.run(INSTALL, "top", files=TOP)
    assert job.last == "top 1.0"
    assert "could not look for newer versions (dep, top)" in job.log


def test_upkeep_gets_copies_ready_and_collects_what_is_old(node, monkeypatch):
    node.run(INSTALL, files=TOP)
    (environment,) = saved(node)
    upkeep.attend()
    assert (len(os.listdir(environment.ready)), os.listdir(environment.used)) == (1, [])
    assert not list(node.disk.glob("tpi-envs-*/trash/*"))

    for days, copies in ((2, 0), (8, None)):
        os.utime(environment.folder / "note.json", (0, time.time() - days * 86_400))
        upkeep.attend()
        assert (len(os.listdir(environment.ready)) if saved(node) else None) == copies

    monkeypatch.setattr(store, "has_room", lambda _: False)
    assert node.run(INSTALL, files=TOP).packages
    os.utime(saved(node)[0].folder / "note.json", (0, time.time() - 3600))
    upkeep.attend()
    assert not saved(node)


def test_a_rerun_reinstalls_what_was_reinstalled_in_the_same_version(node):
    commands = ["pip install dep", f"echo broken > {DEP_FILE}", "pip install --force-reinstall dep", "dep"]
    assert node.run(*commands, rerun_of=node.run(*commands)).last == "dep 1.0"


def test_a_shell_that_is_in_the_environment_keeps_it(node):
    node.run("pip install dep")
    assert node.run("cd $VIRTUAL_ENV/bin", "pip install dep", "./dep").last == "dep 1.0"


def test_a_secret_in_the_path_of_a_url_is_not_recorded_and_a_rerun_has_it(node, index):
    write_files(index.folder, {"s3cr3t/lib-1.0-py3-none-any.whl": wheels.wheel("lib", "1.0")})
    files, secrets = {"requirements.txt": f"{index.url}/${{TOKEN}}/lib-1.0-py3-none-any.whl\n"}, {"TOKEN": "s3cr3t"}
    first = node.run(INSTALL, files=files, secrets=secrets)
    assert "s3cr3t" not in first.attempt.installed.read_text()
    upkeep.attend(keep_for=0)
    again = node.run(INSTALL, "lib", files=files, secrets=secrets, rerun_of=first)
    assert "Installing the versions that were recorded" in again.log
    assert again.last == "lib 1.0"


def test_a_file_in_the_jobs_scratch_folder_does_not_make_an_install_another(node, index):
    wheel = index.folder / "top/top-1.0-py3-none-any.whl"
    commands = [f"cp {wheel} $VIRTUAL_ENV/..", f"pip install $VIRTUAL_ENV/../{wheel.name}", "dep"]
    first = node.run(*commands)
    index.release("dep", "2.0")
    assert node.run(*commands, rerun_of=first).last == "dep 1.0"


def test_a_constraint_in_pips_own_file_is_noticed(node, index, tmp_path):
    index.release("dep", "2.0")
    write_files(tmp_path, {".config/pip/pip.conf": f"[install]\nconstraint = {tmp_path}/pins.txt\n"})
    for version in ("1.0", "2.0"):
        write_files(tmp_path, {"pins.txt": f"dep=={version}\n"})
        assert node.run("pip install dep", "dep").last == f"dep {version}"


def pyproject(requires):
    return f'[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["{requires}"]\n'


def test_a_sync_removes_nothing_that_pip_or_another_project_has_installed(node, index):
    index.release("extra", "1.0")
    files = {"a/pyproject.toml": pyproject("top"), "b/pyproject.toml": pyproject("dep")}
    commands = ["pip install extra", "(cd a && uv sync)", "(cd b && uv sync)"]
    job = node.run(*commands, "echo $(extra) $(a/.venv/bin/top) $(b/.venv/bin/dep)", files=files)
    assert job.last == "extra 1.0 top 1.0 dep 1.0"


@pytest.mark.parametrize(
    "commands",
    [
        "uv venv --python {0}; . .venv/bin/activate; uv pip install -p .venv/bin/python top",
        "uv venv; export VIRTUAL_ENV=$PWD/.venv; uv pip install top",
        "uv venv; .venv/bin/python -m pip install top",
        "uv sync -p {0}",
    ],
)
def test_the_jobs_python_may_be_named_by_its_version_or_through_the_link(node, commands):
    commands, files = commands.format(interpreters.OWN_VERSION), {"pyproject.toml": pyproject("top")}
    node.run(commands, files=files)
    second = node.run(commands, "top", files=files)
    assert (second.reused, second.last) == (1, "top 1.0")


def test_requirements_that_uv_reads_from_a_pipe_are_not_taken_for_the_last_ones(node):
    node.run("echo top | uv pip install -r -")
    assert node.run("echo dep | uv pip install -r -").packages == {"dep": "1.0"}


def test_ranks_that_call_uv_run_together_sync_once(node):
    ranks = "for rank in 1 2 3; do uv run top > $rank.out & done; wait; echo $(cat *.out)"
    job = node.run(ranks, files={"pyproject.toml": pyproject("top")})
    assert (job.log.count("+ top==1.0"), job.last) == (1, "top 1.0 top 1.0 top 1.0")


def test_a_recorded_commit_is_fetched_with_the_login_that_the_job_has_now():
    asked = "six\nlib @ git+https://ada:t0ken@git.invalid/lab/lib@main\n"
    recorded = "git+https://git.invalid/lab/lib@0123abc"
    assert packages.with_login(recorded, asked) == "git+https://ada:t0ken@git.invalid/lab/lib@0123abc"
    assert packages.with_login(recorded, asked.replace("git.invalid", "other.invalid")) == recorded
