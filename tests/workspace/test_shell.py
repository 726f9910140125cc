"""What `tpi env` sets."""

import subprocess

from tpi.workspace import backend, shell
from tpi.workspace.folder import Workspace


def test_env_replaces_what_it_set_for_another_workspace(workspace, tmp_path, monkeypatch):
    for name, value in shell.changes(workspace).items():
        monkeypatch.setenv(name, value)
    other = Workspace.create(tmp_path / "it's $b")
    script = shell.script(shell.changes(other)) + '\necho "$PULUMI_BACKEND_URL"; echo "$PATH"'
    url, path = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout.splitlines()
    assert url == backend.default_url(other) != backend.default_url(workspace)
    assert path.startswith(f"{other.root}/.tpi/bin:/opt/pulumi:")
    assert str(workspace.root) not in path
