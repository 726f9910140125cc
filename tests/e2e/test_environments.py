"""Reusing environments on a real cluster. tests/node/environments/ has the cases that need none."""

import os
import shutil

import pytest

from tests.support import wheels
from tests.support.client import REPOSITORY, job_file, until, write_files

REUSING = "tpi: Reusing"


def release(project, version):
    write_files(project, {f"wheels/top-{version}-py3-none-any.whl": wheels.wheel("top", version)})


def test_a_sweep_installs_once_on_each_node_and_a_rerun_gets_the_same_versions(ada, tpi, project, tmp_path):
    """The wheels are in ada's home, as an index would be outside the project."""
    release(project, "1.0")
    index = f"~/{tmp_path.name}"
    commands = [f"mkdir -p {index}; cp -n wheels/* {index}", f"pip install --no-index -f {index} top", "top"]
    sweep = ada.finish(ada.push(project, commands, gpus=1, sweep={"SEED": [1, 2, 3, 4, 5]}))
    installers = [job["node"] for job in sweep["jobs"] if REUSING not in ada.log(job["id"])]
    assert sorted(installers) == sorted({job["node"] for job in sweep["jobs"]})
    first = sweep["jobs"][0]["id"]
    assert ada("job", "packages", first).out.splitlines()[1:] == ["top==1.0"]

    release(project, "2.0")
    second = ada.push(project, commands, gpus=1)
    assert ada("job", "listen", second).out.endswith("top 2.0\n")
    assert "package top: 1.0 -> 2.0" in ada("job", "diff", first, second).out
    assert ada("job", "rerun", first, "--listen").out.endswith("top 1.0\n")
    fresh = ada("job", "rerun", first, "--fresh", "--listen").out
    assert fresh.endswith("top 2.0\n")
    assert REUSING not in fresh
    until(lambda: not tpi.ssh(sweep["jobs"][0]["node"], "sudo find /var/tmp -maxdepth 3 -path '*/trash/*'"))


@pytest.mark.slow
def test_a_version_that_the_index_lacks_is_refused_at_the_push(tpi, project):
    write_files(project, {"requirements.txt": "idna\nsix==99\n"})
    refused = tpi("job", "push", job_file(project, ["pip install -r requirements.txt"]), status=2)
    assert "pip cannot install six==99 (requirements.txt, line 2)" in refused.err


@pytest.mark.slow
def test_uv_syncs_into_the_jobs_environment(tpi, project):
    pyproject = '[project]\nname = "tiny"\nversion = "0.1"\nrequires-python = ">=3.11"\ndependencies = ["six"]\n'
    write_files(project, {"pyproject.toml": pyproject})
    commands = ["pip install -q uv", "uv sync", "uv run python -c 'import six, sys; print(sys.prefix)'"]
    commands += ["uv pip install idna", "python -c 'import idna, six'", "echo {} > result.json"]
    for _ in range(2):
        job = tpi.push(project, commands, outputs=["*.json", "*.txt"], ignore=[".venv"], nodes=2)
        log = tpi("job", "listen", job, "--worker", "0").out
        assert f"/var/tmp/tpi-{job}" in log
        assert tpi.json("job", "pull", job, "--all", "--to", project.parent / job)["files"] == [
            "result.json",
            "uv.lock",
        ]
    assert log.count(REUSING) == 3


@pytest.mark.slow
def test_a_conda_environment_is_made_reused_and_repeated(tpi, project):
    source = "name: lab\nchannels: [conda-forge]\ndependencies:\n  - python=3.12\n  - six\n  - pip:\n    - idna\n"
    write_files(project, {"environment.yml": source})
    show = "python -c 'import idna, six, sys; print(sys.version_info[:2])'"
    commands = ["conda env create -f environment.yml", "conda activate lab", f"conda run -n lab {show}"]
    first = tpi.push(project, commands, nodes=2)
    assert tpi("job", "listen", first, "--worker", "0").out.endswith("(3, 12)\n")
    versions = tpi.json("job", "packages", first)
    assert versions["python"].startswith("3.12.")
    assert [name for name in versions["packages"] if not name.startswith("conda:")] == ["idna"]
    assert tpi.output(project, commands).count(REUSING) == 2

    for node in ("main-0", "main-1"):
        tpi.ssh(node, "rm -rf /var/tmp/tpi-envs-$(id -u)/saved")
    again = tpi("job", "rerun", first).out.strip()
    assert "Installing the versions that were recorded" in tpi("job", "listen", again).out
    assert tpi.json("job", "packages", again) == versions

    wrong = tpi("job", "push", job_file(project, [commands[0], "conda activate other"]), "--listen", status=10)
    assert "there is no environment 'other'. A job has one, which is 'lab'" in wrong.out


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_the_distilgpt2_example_trains_resumes_and_feeds_another_job(operator, tmp_path):
    operator("cluster", "create", "2xH100", "--no-input", "--name", "gpt")
    example = shutil.copytree(REPOSITORY / "examples/distilgpt2", tmp_path / "example")
    hub = [f"--env={name}={value}" for name, value in os.environ.items() if name.startswith("HF_HUB_")]
    hub += ["--env=HF_HUB_DISABLE_TELEMETRY=1", "--cpus=2"]

    def run(*arguments):
        job = operator("job", *arguments, *hub).out.strip()
        return job, operator("job", "listen", job).out

    first, _ = run("push", example / "train.tp.toml", "--env=STEPS=2")
    resumed, log = run("rerun", first, "--resume", "--env=STEPS=4")
    assert REUSING in log
    assert "Continuing from checkpoints/checkpoint-2." in log
    assert "eval/loss" in operator("job", "metrics", resumed).out

    _, log = run("push", example / "sample.tp.toml", f"--input=model={resumed}/model")
    assert REUSING in log
    assert "The import statement" in log
