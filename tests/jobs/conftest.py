import os

import pytest

from tests.support.client import git, write_files
from tpi.jobs import git as asking


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A repository of two commits, of which the last is tagged v1.2.3."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(asking, "PATIENCE", 60)
    top = write_files(tmp_path.resolve() / "repository", {"main.py": "1", "sub/train.py": "1", ".gitignore": "*.log\n"})
    git(top, "init", "-b", "main")
    git(top, "add", ".")
    git(top, "commit", "-m", "one")
    git(top, "commit", "--allow-empty", "-m", "two")
    git(top, "tag", "v1.2.3")
    return top
