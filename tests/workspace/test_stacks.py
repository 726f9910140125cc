"""Reading Pulumi's state, whoever wrote it."""

import copy
import json

import pytest

from tests.support.client import write_files
from tpi.formats import pulumi, resource_types
from tpi.formats.parsing import Damaged
from tpi.formats.storage_descriptor import Storage
from tpi.workspace import applied, backend, stacks
from tpi.workspace.folder import Workspace

SECRET = {pulumi.SECRET_SIGNATURE: "1b47061264138c4ac30d75fd1eb44270", "ciphertext": "v1:…"}


@pytest.fixture
def read(tmp_path):
    workspace = Workspace.create(tmp_path / "gpu")

    def read(content):
        text = content if isinstance(content, str) else json.dumps({"version": 3, "checkpoint": content})
        write_files(backend.folder(workspace), {".pulumi/stacks/tpi/c.json": text})
        return stacks.read(workspace)["c"]

    return read


def resource(resource_type, **keys):
    return {"urn": f"urn:pulumi:c::tpi::{resource_type}::c", "type": resource_type, **keys}


@pytest.mark.parametrize("checkpoint", [{}, {"latest": None}, {"latest": {"manifest": {"time": "0001-01-01"}}}])
def test_a_stack_that_was_never_updated_is_empty(read, checkpoint):
    stack = read(checkpoint)
    assert (stack.identity, stack.kind, stack.descriptor(), applied.from_stack(stack)) == ({}, None, None, None)


def test_an_update_that_was_killed_while_attaching(read):
    inputs = {"cluster": "c", "mount": Storage("data", "u", "local", "shared", "volume").as_mount(False)}
    pending = [
        {"type": "creating", "resource": resource(resource_types.ATTACHMENT, inputs=inputs)},
        {"type": "creating", "resource": resource(resource_types.NODE_CONFIG)},
    ]
    stack = read({"latest": {"resources": [resource("pulumi:pulumi:Stack")], "pending_operations": pending}})
    assert stacks.attached_to({"c": stack}, "u") == ["c"]
    assert stacks.unfinished_status(stack, resource_types.IDENTITY) == ("PENDING", None)


def test_a_users_own_resources_and_secrets(read):
    resources = [
        resource("random:index:Pet", outputs={"uuid": 5, "site": [None]}),
        resource(resource_types.IDENTITY, outputs={"uuid": "u", "admins": [SECRET], "added_later": 1}),
        resource(resource_types.GUARD, outputs={"deletion_protection": False, "applied": SECRET}),
    ]
    stack = read({"latest": {"resources": resources}})
    assert (stack.identity["uuid"], stack.is_complete, applied.from_stack(stack)) == ("u", True, None)
    assert stack.has("random:index:Pet")


def test_damage_is_named(read):
    with pytest.raises(Damaged, match=r"The state of 'c' in file://.* is not JSON"):
        read('{"version": 3, "checkp')
    stack = read({"latest": {"resources": [resource(resource_types.IDENTITY, outputs={"behind": "c-0"})]}})
    with pytest.raises(Damaged, match="behind is str, not list"):
        stack.output(resource_types.IDENTITY)


def test_a_resource_type_can_be_copied():
    assert copy.deepcopy(resource_types.GUARD).shape is resource_types.GUARD.shape
