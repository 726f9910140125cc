"""Finding and making workspaces."""

import os

import pytest

from tests.support.client import REPOSITORY, write_files
from tpi import paths
from tpi.errors import BadInput
from tpi.workspace.folder import TEMPLATE, Workspace


def test_the_repository_is_the_workspace_that_init_makes():
    assert {name: (REPOSITORY / name).read_text() for name in TEMPLATE} == TEMPLATE


def test_which_workspace_is_current(tmp_path, monkeypatch):
    assert Workspace.current().root == paths.home() / "workspace"
    a, b = Workspace.create(tmp_path / "a"), Workspace.create(tmp_path / "b")
    monkeypatch.chdir(write_files(a.root / "other", {"Pulumi.yaml": "name: website\nruntime: nodejs\n"}))
    assert Workspace.current() == a
    monkeypatch.chdir(tmp_path)
    assert Workspace.current() == a
    monkeypatch.setenv("TPI_WORKSPACE", "b")
    assert Workspace.current() == b
    monkeypatch.setenv("TPI_WORKSPACE", "typo")
    with pytest.raises(BadInput, match="not a workspace"):
        Workspace.current()


def test_init_leaves_another_project_alone(tmp_path):
    write_files(tmp_path, {"Pulumi.yaml": "name: website\n"})
    with pytest.raises(BadInput, match="is not tpi's"):
        Workspace.create(tmp_path)
    assert os.listdir(tmp_path) == ["Pulumi.yaml"]
