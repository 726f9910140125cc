"""Someone who lacks a right is told so, and who has it. No cluster runs here, so nothing else can have refused."""

import dataclasses

import pytest

from tests.support.client import REPOSITORY, public_key, write_files
from tpi.clusters import known, permissions
from tpi.components.plugin.guard import ClusterGuard
from tpi.errors import TpiError
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage
from tpi.lifecycle import cluster_stacks, edits, node_repair, power
from tpi.lifecycle import storage_stacks as storage
from tpi.plan import build
from tpi.remote import keys, session, ssh
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

JOB = "j-aaaaaaaaaaaa"
ADMIN = public_key("operator", "eve@laptop")
CLUSTER = Descriptor(
    "c",
    "uuid",
    "ssh",
    [Node("c-0", "127.0.0.1", 1, "")],
    admins=[ADMIN, public_key("ci")],
    users={"eve": {"uid": 2001, "keys": [ADMIN], "sudo": False}},
    mounts=[Storage("data", "u", "ssh", "shared", "filer").as_mount(False)],
)


def never(message):
    raise AssertionError(message)


COMMANDS = {
    "stop": lambda workspace: power.stop(workspace, "c", never, never),
    "start": lambda workspace: power.start(workspace, "c", never),
    "edit": lambda workspace: edits.edit(workspace, "c", {"nodes": 2}, never),
    "attach": lambda workspace: edits.attach(workspace, "c", "data", never),
    "detach": lambda workspace: edits.detach(workspace, "c", "data", never),
    "destroy": lambda workspace: cluster_stacks.destroy(workspace, "c", never, never),
    "drain": lambda workspace: node_repair.drain(workspace, "c-0", never),
    "resume": lambda workspace: node_repair.resume(workspace, "c-0"),
    "reboot": lambda workspace: node_repair.reboot(workspace, "c-0", never),
    "replace": lambda workspace: node_repair.replace(workspace, "c-0", never),
}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "held", list)
    monkeypatch.chdir(
        write_files(tmp_path, {"Pulumi.yaml": (REPOSITORY / "Pulumi.yaml").read_text(), "stacks/__main__.py": ""})
    )
    monkeypatch.setattr(known, "refreshed", known.cached)
    return Workspace.current()


def with_its_file(workspace):
    workspace.stack_file("c").write_text("config:\n  tpi:cluster:\n    instance_type: 1xH100\n")


@pytest.fixture
def deployed(workspace, monkeypatch):
    outputs = {"descriptor": CLUSTER.to_json(), "uuid": CLUSTER.uuid}
    resources = [
        {"type": kind, "outputs": outputs}
        for kind in (resource_types.IDENTITY, resource_types.CLUSTER_CONFIG, resource_types.GUARD)
    ]
    monkeypatch.setattr(stacks, "read", lambda *_: {"c": stacks.Stack("c", True, resources)})
    with_its_file(workspace)
    known.save(CLUSTER, workspace)
    return workspace


@pytest.fixture
def connected(workspace):
    known.save(dataclasses.replace(CLUSTER, site={"connected_as": "bob"}), None)
    return workspace


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("has_a_clone", [False, True])
def test_someone_who_has_only_connected(connected, command, has_a_clone):
    if has_a_clone:
        with_its_file(connected)
    with pytest.raises(TpiError, match=r"You have only connected to 'c'\. Only an operator .* ask eve, ci\."):
        COMMANDS[command](connected)


def test_they_are_told_so_of_its_storage_and_its_plan_too(connected):
    with pytest.raises(TpiError, match="only connected to 'c'"):
        storage.destroy(connected, "data", never, never)
    with pytest.raises(TpiError, match="only connected to 'c'"):
        build.plan(connected, ["c"])


@pytest.mark.parametrize("command", COMMANDS)
def test_someone_in_the_workspace_with_no_admins_key(deployed, command):
    before = deployed.stack_file("c").read_text()
    with pytest.raises(TpiError, match=r"Only an admin of 'c' can .*: ask eve, ci\. You hold none"):
        COMMANDS[command](deployed)
    assert deployed.stack_file("c").read_text() == before


def test_an_admin_who_has_set_tpi_user_is_told_to_unset_it(deployed, monkeypatch):
    monkeypatch.setattr(keys, "held", lambda: [keys.HeldKey(keys.without_comment(ADMIN), None)])
    permissions.require_admin(CLUSTER, "stop it")
    monkeypatch.setenv("TPI_USER", "eve")
    with pytest.raises(TpiError, match="TPI_USER sets your admin's key aside"):
        COMMANDS["stop"](deployed)


@pytest.mark.parametrize(("for_job", "permitted"), [(JOB, True), (None, False)])
def test_tpi_user_leaves_an_admin_only_the_teardown_of_a_jobs_own_cluster(monkeypatch, tmp_path, for_job, permitted):
    calls = []
    monkeypatch.setattr(keys, "held", lambda: [keys.HeldKey(keys.without_comment(ADMIN), tmp_path / "key")])
    monkeypatch.setattr(session, "ask", lambda route, verb, request: calls.append((route.user, verb.name, request)))
    monkeypatch.setenv("TPI_USER", "eve")
    cluster = dataclasses.replace(CLUSTER, spending={"for_job": for_job})
    permissions.permit_teardown(ssh.Route(cluster, keys.as_person(cluster)), JOB)
    assert calls == ([("tpi-admin", "permit-teardown", {"id": JOB, "user": "eve"})] if permitted else [])


def test_plain_pulumi_destroys_it_with_no_admins_key_only_when_told_that_they_are_lost(deployed, monkeypatch):
    state = {"descriptor": CLUSTER.to_json(), "deletion_protection": True}
    with pytest.raises(TpiError, match=r"Only an admin of 'c' can destroy it(.|\n)*TPI_ADMIN_KEYS_LOST=uuid"):
        ClusterGuard().delete(state)
    monkeypatch.setenv(permissions.KEYS_LOST, CLUSTER.uuid)
    with pytest.raises(TpiError, match="has deletion protection"):
        ClusterGuard().delete(state)


@pytest.mark.parametrize("find", [lambda: known.choose(None), lambda: known.by_id("c"), lambda: known.with_node("c-0")])
def test_someone_who_cannot_read_the_state_is_not_told_that_no_cluster_is_up(workspace, monkeypatch, find):
    def denied(*_):
        raise TpiError("Access denied.")

    monkeypatch.setattr(stacks, "read", denied)
    with_its_file(workspace)
    with pytest.raises(TpiError, match=r"You cannot read the state .* Access denied"):
        find()
