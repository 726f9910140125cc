import os
import shutil
import subprocess

import pytest

from tests.support.client import git, write_files
from tpi.jobs import git as asking
from tpi.jobs.origin import Inquiry
from tpi.spec.job import JobSpec


def origin_of(folder, **settings):
    with Inquiry(folder, JobSpec(**{"commands": ["python main.py"]} | settings)) as inquiry:
        return inquiry.origin()


def head(folder):
    return git(folder, "rev-parse", "HEAD").strip()


def test_a_push_has_its_commit_and_branch_and_leaves_the_index_alone(repository):
    os.utime(repository / "main.py", (1, 1))
    index = (repository / ".git/index").read_bytes()
    assert origin_of(repository)["git"] == {"commit": head(repository), "branch": "main", "dirty": False}
    assert (repository / ".git/index").read_bytes() == index
    git(repository, "checkout", "--detach")
    assert origin_of(repository)["git"] == {"commit": head(repository), "branch": None, "dirty": False}


@pytest.mark.parametrize(
    ("written", "settings", "dirty"),
    [
        (["main.py"], {}, True),
        (["main.py"], {"outputs": ["main.py"]}, True),
        (["sub/train.py"], {"ignore": ["/sub/"]}, False),
        (["a new \n\udcff.py"], {}, True),
        (["new/deep/model.py"], {}, True),
        (["run.log", "new/run.log"], {}, False),
        (["data/a.csv"], {"ignore": ["data/"]}, False),
        (["data/a.csv", "data/keep"], {"ignore": ["data/*", "!keep"]}, True),
        (["__pycache__/a.pyc", ".env", "j-4k7q2m9xw3ab/model.pt"], {}, False),
        (["out/model.pt", "out/code/main.py"], {"outputs": ["out/"]}, False),
        (["runs/1/best.pt", "runs/1/run.log"], {"outputs": ["*.pt"]}, False),
        (["runs/1/best.pt", "runs/1/settings.yaml"], {"outputs": ["*.pt"]}, True),
        (["settings.yaml"], {"outputs": ["**"]}, True),
        (["model_big.py"], {"outputs": ["model*"]}, True),
        (["big.json"], {"outputs": ["*.json"], "commands": ["python main.py big.json"]}, True),
    ],
)
def test_what_makes_a_push_dirty(repository, written, settings, dirty):
    write_files(repository, dict.fromkeys(written, "changed"))
    assert origin_of(repository, **settings)["git"]["dirty"] is dirty


def test_a_deleted_or_staged_file_is_a_change(repository):
    git(repository, "mv", "main.py", "other.py")
    assert origin_of(repository)["git"]["dirty"] is True
    git(repository, "reset", "--hard")
    (repository / "main.py").unlink()
    assert origin_of(repository)["git"]["dirty"] is True


def test_a_subfolder_goes_by_its_own_files(repository):
    write_files(repository, {"main.py": "2", "sub/out/a": "", "new/a.py": "", "ignored.log/deep/a.py": ""})
    assert origin_of(repository / "sub", outputs=["/out/"])["git"]["dirty"] is False
    assert origin_of(repository / "sub")["git"]["dirty"] is True
    assert origin_of(repository / "new")["git"]["dirty"] is True
    assert origin_of(repository / "ignored.log")["git"] is None
    assert origin_of(repository / "ignored.log/deep")["git"] is None


def test_a_project_is_the_same_in_every_clone_and_worktree_and_after_a_commit(repository, tmp_path):
    first = origin_of(repository)["project"]
    git(repository, "commit", "--allow-empty", "-m", "three")
    git(tmp_path, "clone", repository, "clone")
    git(repository, "worktree", "add", tmp_path / "tree")
    copies = [repository, tmp_path / "clone", tmp_path / "tree"]
    assert {origin_of(folder)["project"] for folder in copies} == {first}
    (inner,) = {origin_of(folder / "sub")["project"] for folder in copies}
    assert inner != first

    shutil.rmtree(repository / ".git")
    git(repository, "init", "-b", "new")
    assert origin_of(repository)["git"] == {"commit": None, "branch": "new", "dirty": True}
    git(repository, "commit", "--allow-empty", "-m", "another")
    assert origin_of(repository)["project"] != first


def test_no_git_runs_outside_a_repository(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    one, other = origin_of(tmp_path / "a"), origin_of(tmp_path / "b")
    assert one == origin_of(tmp_path / "a") == {"project": one["project"], "git": None}
    assert one["project"] != other["project"]


@pytest.mark.parametrize(("name", "value"), [("PATH", "/nowhere"), ("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")])
def test_a_git_that_is_missing_or_refuses_costs_only_the_commit(repository, monkeypatch, name, value):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv(name, value)
    assert origin_of(repository)["git"] is None


def test_the_variables_of_a_hook_do_not_lead_to_another_repository(repository, monkeypatch):
    expected = origin_of(repository)
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    monkeypatch.setenv("GIT_INDEX_FILE", "/nowhere")
    assert origin_of(repository) == expected


def test_a_status_that_does_not_end_is_given_up(repository, monkeypatch):
    write_files(repository, {".git/info/attributes": "*.py filter=slow\n", "main.py": "2"})
    git(repository, "config", "filter.slow.clean", "sleep 600")
    monkeypatch.setattr(asking, "PATIENCE", 1)
    assert origin_of(repository)["git"] == {"commit": head(repository), "branch": "main", "dirty": None}
