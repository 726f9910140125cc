"""What every command that changes a stack does: take its lock, edit its file, and run Pulumi."""

import contextlib
import random
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tpi import providers
from tpi.clusters import orphans
from tpi.clusters.activity import MAY_START
from tpi.errors import PartlyUpdated, StackLocked, TpiError
from tpi.files import locked
from tpi.formats import resource_types
from tpi.spec.stack_file import StackFile, parse_spec
from tpi.text import Say
from tpi.workspace import backend, locks, shared_state, stacks
from tpi.workspace.engine import Engine, OnStep
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

# What is printed as a step starts, like `Provider.progress`.
_STEPS: dict[str, Mapping[str, str]] = {
    resource_types.NODE_CONFIG: {"create": "Configuring {}", "update": "Configuring {}"},
    resource_types.CLUSTER_CONFIG: {"create": "Starting Slurm on {}"},
}
# The status that a create has reached once it starts on a resource of this type.
_STATUS_AT = {
    resource_types.IDENTITY: "PROVISIONING",
    resource_types.STORAGE_IDENTITY: "PROVISIONING",
    resource_types.NETWORK_IDENTITY: "PROVISIONING",
    resource_types.NODE_CONFIG: "CONFIGURING",
}


def random_id(prefix: str) -> str:
    """A random id for a stack that was given none."""
    return f"{prefix}-" + "".join(random.choices("abcdefghijkmnpqrstuvwxyz", k=6))


def _progress_printer(stack: str, say: Say, statuses: bool) -> OnStep:
    printed = set()
    steps = ChainMap(_STEPS, *(dict(provider.progress) for provider in providers.every()))

    def on_step(operation: str, resource_type: str, name: str) -> None:
        status = _STATUS_AT.get(resource_type)
        if statuses and status and status not in printed:
            printed.add(status)
            say(f"{stack}: {status}")
        if message := steps.get(resource_type, {}).get(operation):
            say("  " + message.format(name.rpartition("/")[2]))

    return on_step


@contextlib.contextmanager
def lock_stack(workspace: Workspace, stack: str) -> Iterator[None]:
    """Keep this machine's other tpi commands from changing a stack.

    Pulumi's lock covers the state. This one covers the stack file too, and ends with the process.
    """
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locked(workspace.state_folder() / f"{stack}.lock", wait=False))
        except BlockingIOError:
            raise TpiError(f"Another tpi command is changing '{stack}'. Try again when it has ended.") from None
        yield


def _prepare_new(workspace: Workspace, stack: str, say: Say) -> None:
    """Before the first stack that bills, move the workspace's state to a bucket.

    The program refuses an orphan's namesake too, but by then the workspace would have a new bucket.
    """
    file = StackFile(workspace.stack_file(stack))
    spec = parse_spec(file.source, file.path)
    if spec.traits.state_in_s3 and shared_state.needs_a_bucket(workspace):
        orphans.require_none(workspace, stack, spec)
        shared_state.switch_to_shared_backend(workspace, stack, spec.table.regions[0], say)


def _forget(engine: Engine, stack: str, urns: Iterable[str]) -> None:
    """Drop these resources from the state, if they no longer exist."""
    if targets := [f"--target={urn}" for urn in urns]:
        engine.call("refresh", "--stack", stack, "--yes", "--skip-preview", *targets)


def _vanished(stack: Stack, only_if_deleted_by: Path | None = None) -> list[str]:
    if not stack.identity:
        return []
    return providers.get(stack.identity["provider"]).vanished_resources(stack, only_if_deleted_by)


def up(
    workspace: Workspace, stack: str, say: Say, *flags: str, variables: Mapping[str, str] = {}, warn: bool = True
) -> None:
    """Run `pulumi up`, with these flags and environment variables. Hold `lock_stack` around it.

    Without `warn` its warnings are not shown, which suits an update that follows another in one command.
    """
    found = stacks.require_unambiguous(workspace, stacks.read(workspace, stack).get(stack, Stack(stack)))
    if not found.identity:
        _prepare_new(workspace, stack, say)
    url = found.earlier_backend if found.identity and found.earlier_backend else backend.url(workspace)
    engine = Engine(workspace, url, explain=providers.explain)
    if not found.identity and stack not in stacks.read_at(workspace, url, stack):
        engine.create_stack(stack)
    backend.remember(workspace, url)
    locks.clear_stale(workspace, url, stack)
    if "--refresh" not in flags:
        _forget(engine, stack, _vanished(found, None if MAY_START in variables else workspace.stack_file(stack)))
    on_step = _progress_printer(stack, say, statuses=not found.is_complete)
    engine.update("up", stack, on_step, variables, flags, on_warning=say if warn else lambda _: None)


def destroy(workspace: Workspace, stack: str, say: Say, variables: Mapping[str, str] = {}) -> None:
    """Run `pulumi destroy`. Hold `lock_stack` around it. Protection does not hold for a stack that is incomplete."""
    found = stacks.read(workspace, stack)[stack]
    url = found.earlier_backend or backend.url(workspace)
    engine = Engine(workspace, url, explain=providers.explain)
    locks.clear_stale(workspace, url, stack)
    say(f"{stack}: DESTROYING")
    if not found.is_complete and any(item.get("protect") for item in found.resources):
        engine.call("state", "unprotect", "--all", "--yes", "--stack", stack)
    _forget(engine, stack, _vanished(found))
    engine.update("destroy", stack, _progress_printer(stack, say, statuses=False), variables, on_warning=say)


def apply(workspace: Workspace, stack: str, file: StackFile, say: Say, variables: Mapping[str, str] = {}) -> None:
    """Save an edit, and apply it if the stack is up. One that fails is undone, in the file and on the stack."""

    def deployed() -> list[tuple[str, str]]:
        found = stacks.read(workspace, stack).get(stack)
        return sorted((item["urn"], repr(item.get("outputs"))) for item in found.resources) if found else []

    before = deployed()
    file.save()
    if not before:
        say(f"'{stack}' is not up, so only {file.path} has changed.")
        return
    try:
        up(workspace, stack, say, variables=variables)
    except PartlyUpdated:  # Undoing it would bring a leaver back.
        raise
    except TpiError as error:
        file.revert()
        try:
            if not isinstance(error, StackLocked) and deployed() != before:
                say("That failed, so it is being undone.")
                up(workspace, stack, say, warn=False)
        except TpiError as second:
            also = "" if str(second) == str(error) else f"\nUndoing it failed too: {second}"
            raise TpiError(f"{error}{also}\n{file.path} is as it was. `pulumi up` finishes undoing the edit.") from None
        raise
