"""What a stack's state tells a plan: the work that is still due, and what an update would send to the engine."""

from typing import TypeVar

from tpi import text
from tpi.deploys import revision
from tpi.formats import resource_types
from tpi.formats.storage_descriptor import Mount
from tpi.plan.comparison import Comparison
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.storage import spend
from tpi.workspace.stacks import Stack

T = TypeVar("T")


def outstanding_work(comparison: Comparison, name: str, spec: Spec, *, file_changed: bool) -> str | None:
    """Why an update would change a stack even if its file had not changed."""
    stack = comparison.deployed(name)
    if not stack:
        return None
    if stack.is_complete and (reason := _unfinished_work(stack)):
        return reason
    if file_changed:
        return None
    if isinstance(spec, ClusterSpec) and (reason := _remounts(comparison, stack, spec)):
        return reason
    return spend.why_outdated(comparison.state, name, spec) if stack.is_complete else None


def _unfinished_work(stack: Stack) -> str | None:
    nodes = stack.outputs(resource_types.NODE_CONFIG)
    if any(node.get("revision") != revision.current() for node in nodes):
        return "its nodes are configured again, by this version of tpi"
    if any(item.get("initErrors") for item in stack.resources) or stack.pending:
        return "its last update did not finish"
    if exposed := stack.output(resource_types.CLUSTER_CONFIG).get("exposed"):
        return f"someone who has left still has a key to {', '.join(exposed)}, which ends if no node uses it any more"
    configs = nodes + stack.outputs(resource_types.CLUSTER_CONFIG)
    if not all(config.get("applied") for config in configs) or stack.identity.get("behind"):
        return "some of its nodes have yet to catch up with an earlier update"
    if stack.is_protected and not stack.has(resource_types.PROTECTION):
        return "its deletion protection is extended to the preview of a destroy"
    return None


def _remounts(comparison: Comparison, stack: Stack, spec: ClusterSpec) -> str | None:
    """A cluster's update also takes up what has changed in its storage's own stack."""
    attached, changed = spec.attachments(), []
    for name, mount in mounts(spec, comparison.state).items():
        if isinstance(storage := comparison.new_spec(name), StorageSpec):
            mount["read_only"] = attached[name] or storage.read_only
        if stack.identity.get("mounts", {}).get(name) != mount:
            changed.append(f"'{name}'")
    return f"it mounts {text.some(changed)} anew, with the storage's new settings" if changed else None


def mounts(spec: ClusterSpec, state: dict[str, Stack]) -> dict[str, Mount]:
    """What an update would mount, of the cluster's storage that is up."""
    found = {}
    for name, read_only in spec.attachments().items():
        if name in state and (storage := state[name].storage()):
            found[name] = storage.as_mount(read_only)
    return found
