"""Backends with a stack in them, made without the engine."""

import json

from tests.support.client import write_files
from tpi.formats import resource_types
from tpi.workspace import backend, stacks
from tpi.workspace.folder import TEMPLATE

UUID = "0" * 8 + "-0000-4000-8000-" + "0" * 12


def record(folder, name, uuid=UUID, provider="local"):
    identity = {"urn": name, "type": resource_types.IDENTITY, "outputs": {"uuid": uuid, "provider": provider}}
    state = {"checkpoint": {"latest": {"resources": [identity]}}}
    return backend.folder_url(write_files(folder, {f".pulumi/stacks/tpi/{name}.json": json.dumps(state)}))


def set_in_project(workspace, line):
    write_files(workspace.root, {"Pulumi.yaml": f"{TEMPLATE['Pulumi.yaml']}{line}\n"})


def homes(workspace):
    return {name: stack.earlier_backend for name, stack in stacks.read(workspace).items()}
