from pathlib import Path

import pytest

from tpi.workspace import shell
from tpi.workspace.folder import Workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(shell.pulumi, "require", lambda: Path("/opt/pulumi/pulumi"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Workspace.create(tmp_path / "a")
