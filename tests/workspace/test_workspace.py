import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.client import REPOSITORY, write_files
from tpi import paths
from tpi.errors import BadInput
from tpi.lifecycle import cluster_stacks as clusters
from tpi.lifecycle import storage_stacks as storage
from tpi.workspace import backend, defaults, shell
from tpi.workspace.folder import TEMPLATE, Workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(shell.pulumi, "require", lambda: Path("/opt/pulumi/pulumi"))
    return Workspace.create(tmp_path / "a")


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


def test_a_teams_backend_is_respected_in_pulumis_order(workspace, monkeypatch):
    assert backend.is_a_default(backend.url(workspace))
    write_files(Path(os.environ["PULUMI_HOME"]), {"credentials.json": json.dumps({"current": "https://login.invalid"})})
    assert backend.url(workspace) == "https://login.invalid"
    write_files(workspace.root, {"Pulumi.yaml": TEMPLATE["Pulumi.yaml"] + "backend: {url: 's3://file'}\n"})
    assert backend.url(workspace) == "s3://file"
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://variable")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "ours")
    assert backend.url(workspace) == "s3://variable"
    assert shell.changes(workspace).keys() == {"PATH", "PULUMI_PYTHON_CMD"}


def test_a_later_login_does_not_hide_existing_stacks(workspace, monkeypatch):
    write_files(backend.folder(workspace), {".pulumi/stacks/tpi/a.json": "{}"})
    monkeypatch.setenv("PULUMI_ACCESS_TOKEN", "x")
    assert backend.url(workspace) == backend.default_url(workspace)


def test_env_replaces_what_it_set_for_another_workspace(workspace, tmp_path, monkeypatch):
    for name, value in shell.changes(workspace).items():
        monkeypatch.setenv(name, value)
    other = Workspace.create(tmp_path / "it's $b")
    script = shell.script(shell.changes(other)) + '\necho "$PULUMI_BACKEND_URL"; echo "$PATH"'
    url, path = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout.splitlines()
    assert url == backend.default_url(other) != backend.default_url(workspace)
    assert path.startswith(f"{other.root}/.tpi/bin:/opt/pulumi:")
    assert str(workspace.root) not in path


def test_defaults_are_checked_where_they_are_written(workspace):
    write_files(workspace.root, {"tpi.yaml": "defaults:\n  nodes: 2\n"})
    assert defaults.read(workspace) == {"nodes": 2}
    write_files(workspace.root, {"tpi.yaml": "defaults:\n  node: 2\n"})
    with pytest.raises(BadInput, match=r"tpi\.yaml:2: defaults\.node = 2: unknown key"):
        defaults.read(workspace)


def test_create_keeps_what_a_file_has_and_adds_nothing_that_it_leaves_to_defaults(workspace):
    files = {
        "stacks/Pulumi.a.yaml": "config: {tpi:storage: {size_gb: 10}}",
        "stacks/Pulumi.b.yaml": "config: {tpi:storage: {type: object, s3: {bucket: ours, existing: true}}}",
        "stacks/Pulumi.c.yaml": "config: {tpi:cluster: {instance_type: 1xH100}}",
    }
    write_files(workspace.root, files)
    assert storage.plan(workspace, "a", {})[1].size_gb == 10
    s3 = storage.plan(workspace, "b", {"s3": {"endpoint": "https://s3.example.invalid"}})[1].s3
    assert (s3.bucket, s3.existing, s3.endpoint) == ("ours", True, "https://s3.example.invalid")
    assert "admins" not in clusters.plan(workspace, "c", {})[0].table("tpi:cluster")


def test_a_budget_in_the_defaults_needs_no_price_yet(workspace):
    write_files(workspace.root, {"tpi.yaml": "defaults: {budget: 100}"})
    assert defaults.read(workspace) == {"budget": 100}
