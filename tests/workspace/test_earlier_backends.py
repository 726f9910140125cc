"""Stacks stay in sight whatever happens to the choice of backend."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.client import git, public_key, write_files
from tpi import paths
from tpi.errors import BadInput, TpiError
from tpi.formats import resource_types
from tpi.lifecycle import state_move
from tpi.providers.aws import leftovers
from tpi.providers.discovery import Label
from tpi.providers.ssh import discovery
from tpi.spec.cluster import ClusterSpec
from tpi.workspace import backend, locks, owners, s3_backend, shared_state, shell, stacks
from tpi.workspace.folder import TEMPLATE, Workspace

UUID = "0" * 8 + "-0000-4000-8000-" + "0" * 12


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(shell.pulumi, "require", lambda: Path("/opt/pulumi/pulumi"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Workspace.create(tmp_path / "a")


def record(folder, name, uuid=UUID, provider="local"):
    identity = {"urn": name, "type": resource_types.IDENTITY, "outputs": {"uuid": uuid, "provider": provider}}
    state = {"checkpoint": {"latest": {"resources": [identity]}}}
    return backend.folder_url(write_files(folder, {f".pulumi/stacks/tpi/{name}.json": json.dumps(state)}))


def set_in_project(workspace, line):
    write_files(workspace.root, {"Pulumi.yaml": f"{TEMPLATE['Pulumi.yaml']}{line}\n"})


def homes(workspace):
    return {name: stack.elsewhere for name, stack in stacks.read(workspace).items()}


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
    urls = [shared_state.own_url(each, "us-east-1") for each in (first, beside, loose, copy)]
    assert len(set(urls)) == 4
    assert shared_state.own_url(Workspace(tmp_path / "clone/a"), "us-east-1") == urls[0]
    assert shared_state.own_url(loose, "us-east-1") == urls[2]


def test_whose_a_namesake_is(workspace, tmp_path):
    other = Workspace.create(tmp_path / "b")
    assert owners.of(workspace, "dev", Label(UUID)) == (None, False, False)
    url = record(folder := backend.folder(other), "dev")
    owners.note(UUID, other)
    assert owners.of(workspace, "dev", Label(UUID)) == (url, True, False)
    shutil.rmtree(other.root)
    assert owners.of(workspace, "dev", Label(UUID)) == (url, False, False)
    shutil.rmtree(folder)
    assert owners.of(workspace, "dev", Label(UUID)) == (None, False, True)


def test_a_workspaces_own_state_is_no_others_after_its_home_or_variable_is_lost(workspace, tmp_path, monkeypatch):
    default = record(backend.folder(workspace), "dev")
    owners.note(UUID, workspace)
    monkeypatch.setenv("TPI_HOME", str(tmp_path / "second home"))
    assert owners.of(workspace, "dev", Label(UUID)) == (default, False, False)
    monkeypatch.setenv(backend.VARIABLE, own := record(tmp_path / "own", "data"))
    owners.note(UUID, workspace)
    monkeypatch.delenv(backend.VARIABLE)
    assert owners.of(workspace, "data", Label(UUID)) == (own, False, False)


def test_a_move_takes_pulumis_lock_and_respects_it(workspace):
    url = record(folder := backend.folder(workspace), "dev")
    with locks.held(workspace, url, "dev"):
        assert stacks.read(workspace)["dev"].updating
        with pytest.raises(TpiError, match="An update of 'dev' is running"), locks.held(workspace, url, "dev"):
            pass
    assert os.listdir(folder / ".pulumi/locks/organization/tpi/dev") == []


def test_an_adoption_knows_what_a_sweep_would_take():
    bucket, rule = "aws:s3/bucket:Bucket", "aws:iam/rolePolicy:RolePolicy"
    found = {leftovers.INSTANCE: {"c-0": "i-0", "c-1": "i-1"}, bucket: {"b": "b@eu-west-1"}, rule: {"r": "a:b"}}
    state = [{"type": leftovers.INSTANCE, "id": "i-0"}, {"type": bucket, "id": "b"}]
    assert leftovers.unrecorded(found, state) == ["i-1"]


def test_a_stack_of_the_teams_own_resources_is_copied_too_and_overwrites_none(workspace, monkeypatch):
    state, copied = {"deployment": {"resources": [{"urn": "dns", "type": "aws:route53/zone:Zone", "id": "z"}]}}, []
    monkeypatch.setattr(state_move, "put", lambda *arguments: copied.append(arguments[2]))
    state_move._copy(workspace, "dns", state, "file:///earlier")
    record(backend.folder(workspace), "dns")
    with pytest.raises(TpiError, match="Two stacks are called 'dns'"):
        state_move._copy(workspace, "dns", state, "file:///earlier")
    assert copied == [state]


def test_a_worker_that_is_down_can_be_left_out_of_an_adoption(monkeypatch):
    nodes = [{"name": f"c-{index}", "address": f"{index}.invalid", "port": 22} for index in range(2)]
    monkeypatch.setattr(discovery, "_read_on_login", lambda *_: json.dumps({"nodes": nodes}))
    table = {"provider": "ssh", "instance_type": "1xCPU", "admins": [public_key("a")], "ssh": {"hosts": ["0.invalid"]}}
    spec = ClusterSpec.model_validate(table)
    assert "set TPI_ABANDON_HOSTS=1.invalid" in discovery.examine("c", spec, UUID).differences[0]
    monkeypatch.setenv("TPI_ABANDON_HOSTS", "1.invalid")
    found = discovery.examine("c", spec, UUID)
    assert (found.running, found.differences) == ({"c-0": True}, [])
