"""An update with no engine and no machines: the workspace's real program, held to the provider's real checks."""

import asyncio
import json

import pulumi
from pulumi.runtime import settings, stack

from tpi.components import program
from tpi.components.plugin import kinds
from tpi.components.plugin.properties import plain
from tpi.errors import TpiError
from tpi.spec.stack_file import parse_yaml
from tpi.workspace import applied, backend, stacks


def _sent(value):
    """The engine drops an input that is None, and keeps a None within one."""
    return {key: item for key, item in value.items() if item is not None}


def _outputs(name, inputs):
    """What machines would have added."""
    machine = {"address": name, "port": 22, "host_key": "ssh-ed25519 AAAA", "instance": name}
    found = {"hostname": "h", "ip": "10.0.0.1", "interfaces": {}}
    return machine | {
        "uuid": name,
        "site": inputs.get("site", inputs.get("location", {})),
        "admin_keys": inputs.get("admins"),
        "installed": dict.fromkeys(inputs.get("nodes", ()), inputs.get("software")),
        "behind": [],
        "rollouts": 0,
        "machines": {host["name"]: machine | found | host for host in inputs.get("hosts", ())},
    }


class _Provider(pulumi.runtime.Mocks):
    def __init__(self, before):
        self._before = {item["urn"]: item["inputs"] for item in before.resources}
        self.resources, self.refusals = [], []

    def call(self, args):
        raise AssertionError(f"A program must not call {args.token}.")

    def new_resource(self, args):
        if not args.custom:
            return args.name, {}
        urn, inputs = f"urn:pulumi:s::tpi::{args.typ}::{args.name}", _sent(plain(args.inputs))
        try:
            kinds.for_urn(urn).check(self._before.get(urn, {}), inputs)
        except TpiError as error:
            self.refusals.append(str(error))
        outputs = {"applied": "yes"} | _sent(_outputs(args.name, inputs)) | inputs
        self.resources.append({"urn": urn, "type": args.typ, "inputs": inputs, "outputs": outputs})
        return args.name, outputs


def _meaning(state):
    """The guard keeps the settings as they were written, so a default that is spelled out is another text."""
    inputs = {item["urn"]: item["inputs"] | {"applied": None} for item in state.resources}
    found = applied.from_stack(state)
    return inputs, found and (found.spec.model_dump(), found.files)


def update(workspace, name):
    """Its status, in a plan's words, and why it was refused. The state is saved unless it was."""
    before = stacks.read(workspace, name).get(name, stacks.Stack(name))
    provider, file = _Provider(before), workspace.stack_file(name)

    async def run():
        settings.reset_options()
        pulumi.runtime.set_mocks(provider, stack=name, preview=False)
        settings.SETTINGS.root_directory = str(workspace.root)
        config = parse_yaml(file.read_text(), file)["config"]
        pulumi.runtime.set_all_config({key: json.dumps(value) for key, value in config.items()})
        await stack.run_pulumi_func(program.run)

    try:
        asyncio.run(run())
    except pulumi.RunError as error:
        provider.refusals.append(str(error))
    if provider.refusals:
        return "REFUSED", provider.refusals[0]
    path = backend.folder(workspace) / ".pulumi/stacks" / backend.project(workspace)["name"] / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"checkpoint": {"latest": {"resources": provider.resources}}}))
    return "UNCHANGED" if _meaning(stacks.read(workspace, name)[name]) == _meaning(before) else "CHANGED", None
