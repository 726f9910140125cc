"""Whose state has a stack that this workspace's lacks."""

import shutil

from tests.support.backends import UUID, record
from tpi.providers.discovery import Label
from tpi.workspace import backend, owners
from tpi.workspace.folder import Workspace


def test_whose_a_namesake_is(workspace, tmp_path):
    other = Workspace.create(tmp_path / "b")
    assert owners.find_owner(workspace, "dev", Label(UUID)) == (None, False, False)
    url = record(folder := backend.folder(other), "dev")
    owners.record(UUID, other)
    assert owners.find_owner(workspace, "dev", Label(UUID)) == (url, True, False)
    shutil.rmtree(other.root)
    assert owners.find_owner(workspace, "dev", Label(UUID)) == (url, False, False)
    shutil.rmtree(folder)
    assert owners.find_owner(workspace, "dev", Label(UUID)) == (None, False, True)


def test_a_workspaces_own_state_is_no_others_after_its_home_or_variable_is_lost(workspace, tmp_path, monkeypatch):
    default = record(backend.folder(workspace), "dev")
    owners.record(UUID, workspace)
    monkeypatch.setenv("TPI_HOME", str(tmp_path / "second home"))
    assert owners.find_owner(workspace, "dev", Label(UUID)) == (default, False, False)
    monkeypatch.setenv(backend.VARIABLE, own := record(tmp_path / "own", "data"))
    owners.record(UUID, workspace)
    monkeypatch.delenv(backend.VARIABLE)
    assert owners.find_owner(workspace, "data", Label(UUID)) == (own, False, False)
