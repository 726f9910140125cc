"""When a workspace gets a bucket for its state, and which."""

import shutil

import pytest

from tests.support.backends import record, set_in_project
from tests.support.client import git
from tpi.errors import BadInput
from tpi.workspace import backend, s3_backend, shared_state
from tpi.workspace.folder import Workspace


def test_only_the_first_aws_stack_of_a_workspace_that_chose_nothing_needs_a_bucket(workspace, monkeypatch):
    record(backend.folder(workspace), "here")
    assert shared_state.needs_a_bucket(workspace)
    with monkeypatch.context() as shell_of_its_own:
        shell_of_its_own.setenv(backend.VARIABLE, backend.default_url(workspace))
        assert not shared_state.needs_a_bucket(workspace)
    shared_state.share(workspace, "Local", None, print)
    assert not shared_state.needs_a_bucket(workspace)
    set_in_project(workspace, "")
    record(backend.folder(workspace), "rented", provider="aws")
    assert not shared_state.needs_a_bucket(workspace)
    set_in_project(workspace, "tpiState: s3://bucket")
    with pytest.raises(BadInput, match="tpiState = s3://bucket: expected local"):
        backend.url(workspace)


def test_the_folder_that_was_chosen_outranks_a_login(workspace, monkeypatch):
    set_in_project(workspace, "tpiState: local")
    monkeypatch.setenv("PULUMI_ACCESS_TOKEN", "x")
    assert backend.url(workspace) == backend.default_url(workspace)


def test_clones_agree_on_a_bucket_and_other_workspaces_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(s3_backend.aws_api, "account", lambda _: "123456789012")
    first, beside, loose = (Workspace.create(tmp_path / name) for name in ("repo/a", "repo/b", "loose"))
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"], ["clone", ".", "../clone"]):
        git(tmp_path / "repo", *command)
    copy = Workspace(shutil.copytree(loose.root, tmp_path / "copy"))
    urls = [shared_state.default_shared_url(each, "us-east-1") for each in (first, beside, loose, copy)]
    assert len(set(urls)) == 4
    assert shared_state.default_shared_url(Workspace(tmp_path / "clone/a"), "us-east-1") == urls[0]
    assert shared_state.default_shared_url(loose, "us-east-1") == urls[2]
