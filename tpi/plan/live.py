"""The parts of a plan that take the state, the engine or the cluster."""

import contextlib
from typing import Any

from tpi import providers
from tpi.clusters import activity
from tpi.components.plugin import rollout
from tpi.components.plugin.identity import ClusterIdentity
from tpi.deploys import revision
from tpi.errors import Refused, TpiError
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor
from tpi.plan.effects import Effects
from tpi.spec.cluster import ClusterSpec
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

IN_THE_WAY = "has the update refused until it ends"

_SIGNS = {"create": "+", "update": "~", "delete": "-", "replace": "+-"}
_NOT_SHOWN = ("pulumi:pulumi:Stack", "pulumi:providers:")


def has_unfinished_work(stack: Stack) -> str | None:
    """Why an update would change a stack whose file has not."""
    nodes = stack.outputs(resource_types.NODE_CONFIG)
    if any(node["revision"] != revision.current() for node in nodes):
        return "its nodes are configured again, by this version of tpi"
    if any(item.get("initErrors") for item in stack.resources) or stack.pending:
        return "its last update did not finish"
    if exposed := stack.output(resource_types.CLUSTER_CONFIG).get("exposed"):
        return f"someone who has left still has a key to {', '.join(exposed)}, which ends if no node uses it any more"
    if not all(
        config["applied"] for config in nodes + stack.outputs(resource_types.CLUSTER_CONFIG)
    ) or stack.identity.get("behind"):
        return "some of its nodes have yet to catch up with an earlier update"
    if stack.is_protected and not stack.has(resource_types.PROTECTION):
        return "its deletion protection is extended to the preview of a destroy"
    return None


def mounts_of(spec: ClusterSpec, state: dict[str, Stack]) -> dict[str, Any]:
    """Of its storage that is up."""
    attached = spec.attachments()
    found = {name: state[name].storage() for name in attached if name in state}
    return {name: _as_sent(storage.as_mount(attached[name])) for name, storage in found.items() if storage}


def _as_sent(value: Any) -> Any:
    """Pulumi drops nulls."""
    if isinstance(value, dict):
        return {key: _as_sent(item) for key, item in value.items() if item is not None}
    return list(map(_as_sent, value)) if isinstance(value, list) else value


def refusal(stack: Stack, spec: ClusterSpec, state: dict[str, Stack]) -> str | None:
    """What the update's first resource would refuse now, by its own checks. Raises if the cluster cannot be asked."""
    old, mounts = stack.identity, mounts_of(spec, state)
    new = _as_sent(
        ClusterIdentity.inputs(
            stack.name, spec, mounts, old["location"], providers.get(spec.provider).built_in_volumes(mounts.values())
        )
    )
    try:
        ClusterIdentity().check(old, new)
    except TpiError as error:
        return str(error)
    try:
        rollout.prepare(old, new, dry_run=True)
    except Refused as error:
        return str(error)
    return None


def jobs_hit(cluster: Descriptor, effects: Effects) -> list[dict[str, Any]]:
    """Raises if the cluster cannot be asked."""
    hit = []
    for job in activity.jobs(cluster):
        nodes = set(job["nodes"])
        if effects.retyped or nodes.intersection(effects.going):
            how = IN_THE_WAY
        elif job["user"] in effects.removed_users:
            how = "is canceled"
        elif nodes.intersection(effects.outdated):
            how = "runs on, and its nodes change after it"
        elif nodes and effects.unmounted:
            how = "runs on without that storage, or has the update refused if it is using it by then"
        else:
            continue
        hit.append({"id": job["name"], "user": job["user"], "nodes": job["nodes"], "effect": how})
    return sorted(hit, key=lambda job: (job["id"], job["user"]))


def is_stopped(cluster: Descriptor) -> bool:
    with contextlib.suppress(TpiError):
        return not activity.is_on(cluster)
    return False


class Preview:
    """The engine's steps. Only the names of properties are kept, never their values."""

    def __init__(self, workspace: Workspace, stack: str, *, is_new: bool, refresh: bool) -> None:
        flags = ["--refresh", "--show-sames"] * refresh
        steps, self.error = Engine(workspace, explain=providers.explain).preview(stack, *flags, is_new=is_new)
        self._steps = [step for step in steps if not _type(step).startswith(_NOT_SHOWN)]

    def resources(self) -> list[dict[str, Any]]:
        found = (
            {
                "operation": step["op"],
                "type": _type(step),
                "name": _name(step),
                "properties": sorted(step.get("detailedDiff") or step.get("diffReasons") or ()),
            }
            for step in self._steps
            if step["op"] in _SIGNS
        )
        return sorted(found, key=lambda each: (each["type"], each["name"], each["operation"]))

    def of_nodes(self, key: str) -> list[str]:
        """What a refresh has recorded under `drift`, `left` or `unchecked`."""
        found = set()
        for step in (step for step in self._steps if step["op"] != "refresh"):
            recorded = step.get("oldState", {}).get("outputs", {}).get(key) or []
            prefix = f"{_name(step)}: " * (_type(step) == resource_types.NODE_CONFIG or key == "unchecked")
            found |= {prefix + item for item in ([recorded] if isinstance(recorded, str) else recorded)}
        return sorted(found)


def _type(step: dict[str, Any]) -> str:
    return str(step["urn"].split("::")[2].rpartition("$")[2])


def _name(step: dict[str, Any]) -> str:
    return str(step["urn"].split("::", 3)[3])


def line(resource: dict[str, Any]) -> str:
    properties = f" [{', '.join(resource['properties'])}]" * bool(resource["properties"])
    return f"{_SIGNS[resource['operation']]} {resource['type']} {resource['name']}{properties}"
