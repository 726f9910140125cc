"""Which backend a workspace has. Its stacks stay in sight whatever happens to that choice."""

import json
import os
from pathlib import Path

import pytest

from tests.support.backends import homes, record, set_in_project
from tests.support.client import write_files
from tpi import paths
from tpi.errors import TpiError
from tpi.workspace import backend, shell, stacks
from tpi.workspace.folder import TEMPLATE, Workspace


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


def test_a_teammates_commit_hides_nothing(workspace, tmp_path):
    default = record(backend.folder(workspace), "mine")
    set_in_project(workspace, f"backend: {{url: '{record(tmp_path / 'team', 'theirs')}'}}")
    assert homes(workspace) == {"theirs": None, "mine": default}
    assert shell.changes(workspace, default)[backend.VARIABLE] == default


def test_a_changed_variable_hides_nothing(workspace, tmp_path, monkeypatch):
    first, second = record(tmp_path / "1", "one"), record(tmp_path / "2", "two")
    monkeypatch.setenv(backend.VARIABLE, first)
    assert homes(workspace) == {"one": None}
    monkeypatch.setenv(backend.VARIABLE, second)
    assert homes(workspace) == {"two": None, "one": first}
    monkeypatch.delenv(backend.VARIABLE)
    assert homes(workspace) == {"one": first, "two": second}


def test_of_two_stacks_with_one_name_neither_is_taken_for_the_other(workspace, tmp_path, monkeypatch):
    default = record(backend.folder(workspace), "dev", "mine")
    set_in_project(workspace, f"backend: {{url: '{record(tmp_path / 'team', 'dev', 'theirs')}'}}")
    with pytest.raises(TpiError, match="Two stacks are called 'dev'"):
        stacks.find(workspace, "dev", "cluster")
    monkeypatch.setenv(backend.VARIABLE, default)
    assert stacks.find(workspace, "dev", "cluster").identity["uuid"] == "mine"


def test_a_restored_folder_under_the_home_is_honoured_and_kept_by_env(workspace, monkeypatch):
    for name, value in shell.changes(workspace).items():
        monkeypatch.setenv(name, value)
    restored = record(paths.state("workspaces", "0123456789abcdef", "backend"), "old")
    monkeypatch.setenv(backend.VARIABLE, restored)
    assert (backend.url(workspace), homes(workspace)) == (restored, {"old": None})
    assert backend.VARIABLE not in shell.changes(workspace)
    backend.refuse_anothers_default(workspace)


@pytest.mark.parametrize("lost", ["PATH", backend.FROM_ENV])
def test_what_env_set_for_another_workspace_is_not(workspace, tmp_path, monkeypatch, lost):
    for name, value in shell.changes(workspace).items():
        if name != lost:
            monkeypatch.setenv(name, value)
    other = Workspace.create(tmp_path / "b")
    assert backend.url(other) == backend.default_url(other)
    with pytest.raises(TpiError, match="another workspace"):
        backend.refuse_anothers_default(other)
