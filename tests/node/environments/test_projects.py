"""Installs that follow a job's own project, and those that Debian's pip makes by running `setup.py`."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.client import git, write_files
from tpi.formats import layout
from tpi.node.environments import upkeep

SETUP = """from setuptools import setup
setup(name="{0}", version="1.0", py_modules=["{0}"], install_requires={1},
      entry_points={{"console_scripts": ["{0}={0}:main"]}})
"""


def legacy(name, says, *requires):
    return {"setup.py": SETUP.format(name, list(requires)), f"{name}.py": f"def main():\n    print('{says}')\n"}


def commit(repository, files):
    write_files(repository, files)
    git(repository, "init", "--initial-branch=main")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "More")
    return f"git+file://localhost{repository}@main"


@pytest.fixture
def debians_pip(node, monkeypatch):
    """As on a node: with setuptools and without wheel."""
    found = [*Path("/usr/share/python-wheels").glob("pip-23.0*"), *Path("/usr/share/python-wheels").glob("setuptools*")]
    if len(found) != 2:
        pytest.skip("This is not Debian 12 with python3-venv.")
    monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    shutil.rmtree(layout.SEED)
    for wheel in found:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(layout.SEED)


@pytest.mark.parametrize(("first", "install"), [("pip install -e .", "pip install"), ("uv sync", "uv pip install")])
def test_an_install_after_the_project_is_reused(node, index, first, install):
    index.release("extra", "1.0")
    commands, files = [first, f"{install} extra", "cd / && echo $(extra) $(mine)"], wheels.project("mine", "1.0", "top")
    node.run(*commands, files=files)
    second = node.run(*commands, files=files)
    assert (second.reused, second.last) == (2, f"extra 1.0 {second.record.work}/mine.py")


def test_what_requires_the_project_is_not_kept(node, index):
    index.release("plugin", "1.0", "mine")
    job = node.run("pip install .", "pip install plugin", files=wheels.project("mine", "1.0"))
    assert "not kept for the next job: it may have been built against the job's own mine." in job.log


@pytest.mark.usefixtures("debians_pip")
@pytest.mark.parametrize("project", ["-e .", "."])
def test_a_project_with_only_a_setup_py_is_each_jobs_own(node, index, project):
    index.release("extra", "1.0")
    commands = [f"pip install {project}", "pip install extra", "cd / && mine"]
    first, second = (node.run(*commands, files=legacy("mine", says, "dep")) for says in ("one", "two"))
    assert (first.last, second.last, second.reused) == ("one", "two", 2)
    assert second.packages == first.packages == {"dep": "1.0", "extra": "1.0", "mine": "1.0 @ local"}


@pytest.mark.usefixtures("debians_pip")
def test_a_package_with_only_a_setup_py_is_recorded_followed_and_repeated(node, tmp_path):
    commands = [f"pip install {commit(tmp_path / 'lib', legacy('lib', 'one'))}", "lib"]
    first = node.run(*commands)
    assert first.packages["lib"].endswith(git(tmp_path / "lib", "rev-parse", "HEAD").strip())
    assert node.run(*commands).reused == 1
    commit(tmp_path / "lib", legacy("lib", "two"))
    assert node.run(*commands).last == "two"
    upkeep.attend(keep_for=0)
    assert node.run(*commands, rerun_of=first).last == "one"


def test_a_rerun_keeps_the_commit_of_a_branch_that_the_project_requires(node, tmp_path):
    url = commit(tmp_path / "lib", wheels.project("lib", "1.0"))
    commands, files = ["pip install -e .", "lib"], wheels.project("mine", "1.0", f"lib @ {url}")
    first = node.run(*commands, files=files)
    commit(tmp_path / "lib", wheels.project("lib", "2.0"))
    assert node.run(*commands, files=files, rerun_of=first).last == "lib 1.0"
