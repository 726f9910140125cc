"""Moving stacks' state to the workspace's backend, one stack at a time. A move that is cut off hides none."""

import datetime
import json
import tempfile
from pathlib import Path
from typing import TypedDict

from tpi.errors import BadInput, TpiError
from tpi.files import write_atomic
from tpi.formats import parsing, resource_types
from tpi.formats.providers import NAMES, TRAITS, traits_of
from tpi.formats.pulumi import Export, PendingOperation, Resource
from tpi.lifecycle import updates
from tpi.remote import aws_api
from tpi.spec.stack_file import KINDS, StackFile
from tpi.text import Confirm, Say
from tpi.workspace import backend, backend_files, locks, owners, shared_state, stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.pulumi_cli import PulumiCli
from tpi.workspace.stacks import Stack


class MoveResult(TypedDict):
    """An entry of `tpi state move --json`."""

    id: str
    status: str  # MOVED or FAILED.
    reason: str | None
    backup: str | None  # The file that has a copy of its earlier state.


def move(
    workspace: Workspace, to: str | None, confirm: Confirm, say: Say, *, source: str | None, region: str | None
) -> list[MoveResult]:
    """Bring together what is in the present backend, in earlier ones and in `source`.

    With no `to`, it goes to the present one, or from the default folder to the workspace's own bucket.
    """
    present = backend.url(workspace)
    if to:
        to = shared_state.validate_url(to, "tpi state move")
        if backend.user_override(workspace):
            raise BadInput(f"{backend.VARIABLE} would override {to}. Unset it, and pass its URL as --from.")
    if source:
        source = shared_state.validate_url(source, "--from")
        if not _used_stacks(workspace, source):
            raise BadInput(f"--from: {source} has no stacks.")
    urls = {
        backend.display_url(url): url for url in (*backend.earlier_urls(workspace, present), source, present) if url
    }
    sources = {url: found for url in urls.values() if (found := _used_stacks(workspace, url))}
    if not to and _leaves_the_folder(workspace, sources):
        region = region or _region_of(sources) or _region_in_files(workspace) or aws_api.usual_region()
        to = shared_state.default_shared_url(workspace, region)
    target = backend.default_url(workspace) if to == backend.LOCAL else to or present
    sources = {url: found for url, found in sources.items() if not backend.is_same(workspace, url, target)}
    if not sources and not to:
        say(f"All of this workspace's state is in {backend.display_url(present)}.")
        return []
    lines = [
        f"{backend.display_url(url)} has {', '.join(each.name for each in found)}." for url, found in sources.items()
    ]
    confirm(
        "\n".join([*lines, f"Keep this workspace's state in {backend.display_url(target)}? Nothing that runs changes."])
    )

    for url in sources:
        backend.remember(workspace, url)
    if to:
        shared_state.choose(workspace, to, region, say)
    results = [_move_one(workspace, url, stack.name, say) for url, found in sources.items() for stack in found]
    if results:
        say('Where you use plain Pulumi, run eval "$(tpi env)" again.')
    return results


def _used_stacks(workspace: Workspace, url: str) -> list[Stack]:
    return [stack for stack in stacks.read_at(workspace, url).values() if stack.resources or stack.ever_updated]


def _region_of(sources: dict[str, list[Stack]]) -> str | None:
    """The region of the first stack that a cloud bills for."""
    identities = (stack.identity for found in sources.values() for stack in found if stack.identity)
    return next((each["site"]["region"] for each in identities if traits_of(each["provider"]).state_in_s3), None)


def _region_in_files(workspace: Workspace) -> str | None:
    files = (StackFile(workspace.stack_file(name)) for name in workspace.stack_ids())
    tables = (table for file in files for kind in KINDS for key, table in file.table(kind).items() if key in NAMES)
    return next((str(table["region"]) for table in tables if isinstance(table, dict) and "region" in table), None)


def _leaves_the_folder(workspace: Workspace, sources: dict[str, list[Stack]]) -> bool:
    """Whether a move with no target takes the state out of the default folder, to the workspace's own bucket.

    Stacks from elsewhere are brought to the default folder, unless that would put rented machines there.
    """
    default = backend.default_url(workspace)
    if backend.url(workspace) != default or backend.user_override(workspace):
        return False
    return sources.keys() <= {default} or (backend.is_unchosen(workspace) and bool(_region_of(sources)))


def _move_one(workspace: Workspace, source: str, name: str, say: Say) -> MoveResult:
    """Copy a stack's state to the workspace's backend, and only then remove it from `source`."""
    old, target = PulumiCli(workspace, source), backend.url(workspace)
    stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%f")
    backup = workspace.state_folder() / "moved" / f"{name}-{stamp}.json"
    try:
        with updates.lock_stack(workspace, name):
            with locks.held(workspace, source, name):
                if (
                    not backend_files.open_store(workspace, source)
                    and stacks.read_at(workspace, source, name)[name].updating
                ):
                    raise TpiError(f"An update of '{name}' is running. Try again when it has ended.")
                state = export(old, name)
                backup.parent.mkdir(exist_ok=True)
                write_atomic(backup, json.dumps(state, indent=1), mode=0o600)
                _copy(workspace, name, state, source)
            if _contents(export(old, name)) != _contents(state):
                raise TpiError(f"'{name}' was updated in {backend.display_url(source)} while it was being copied.")
            old.call("stack", "rm", "--yes", "--force", "--preserve-config", name)
    except TpiError as error:
        say(f"{name}: not moved: {error}")
        return {"id": name, "status": "FAILED", "reason": str(error), "backup": None}
    say(f"{name}: moved to {backend.display_url(target)}. Its earlier state is kept in {backup}.")
    return {"id": name, "status": "MOVED", "reason": None, "backup": str(backup)}


def _holds_anything(stack: Stack) -> bool:
    """Whether a stack has a real resource, of tpi's or the team's own. An update that was refused leaves none."""
    return any(not item["type"].startswith(("pulumi:", resource_types.KIND)) for item in stack.resources)


def _ids(stack: Stack) -> list[tuple[str, str | None]]:
    return [(item["urn"], item.get("id")) for item in stack.resources]


def _may_have_rented(step: PendingOperation) -> bool:
    """Whether a step was creating something in a cloud. A cloud's Pulumi package has its provider's name."""
    traits = TRAITS.get(step["resource"]["type"].partition(":")[0])
    return step["type"] == "creating" and traits is not None and traits.billed


def _copy(workspace: Workspace, name: str, state: Export, source: str) -> None:
    """Give the workspace's backend a stack's state, unless it has that already. It never overwrites another."""
    target, own = backend.url(workspace), stacks.from_deployment(name, state.get("deployment"))
    there = stacks.read_at(workspace, target, name).get(name)
    if any(map(_may_have_rented, own.pending)):
        raise TpiError(  # An import drops these steps, and nothing would then remove what they made.
            f"its last update was cut off, and may have left something that bills. Run `tpi apply {name}` first. If "
            f"that changes nothing, run: pulumi refresh --clear-pending-creates --stack {name}"
        )
    if not _holds_anything(own):
        if not own.resources and not (there and there.ever_updated):
            _record_as_destroyed(workspace, name, exists=bool(there))
    elif not (there and _holds_anything(there)):
        put(workspace, name, state)
    elif there.identity.get("uuid") != own.identity.get("uuid") or not (own.identity or _ids(there) == _ids(own)):
        raise stacks.duplicate_name_error(name, source)
    else:  # An earlier move was cut off, or it was copied by hand.
        theirs = export(PulumiCli(workspace), name)
        if _contents(state) != _contents(theirs) and _written_at(state) > _written_at(theirs):
            raise TpiError(
                f"{backend.display_url(target)} has an older copy of '{name}'. To move this one over it, first run: "
                f"pulumi stack rm --force --preserve-config {name}"
            )


def _record_as_destroyed(workspace: Workspace, name: str, exists: bool) -> None:
    """Give a stack a history. With none, the next `tpi apply` would take its file for a new one, and make it."""
    if workspace.stack_file(name).exists():
        cli = PulumiCli(workspace)
        if not exists:
            cli.create_stack(name)
        cli.call("destroy", "--yes", "--skip-preview", "--stack", name)


def export(cli: PulumiCli, name: str) -> Export:
    """A stack's whole state, also the keys that `Export` does not name."""
    return parsing.loads(Export, cli.call("stack", "export", "--stack", name), f"The state of '{name}'")


def resources_of(state: Export) -> list[Resource]:
    deployment = state.get("deployment") or {}
    return deployment.get("resources") or []


def _contents(state: Export) -> list[list[object]]:
    """What an import must keep of a state. The engine may drop keys that are empty."""
    keys = ("urn", "id", "inputs", "outputs", "protect")
    return [[item.get(key) or None for key in keys] for item in resources_of(state)]


def _written_at(state: Export) -> datetime.datetime:
    deployment = state["deployment"]
    assert deployment
    return datetime.datetime.fromisoformat(deployment["manifest"]["time"])


def put(workspace: Workspace, name: str, state: Export) -> None:
    """Give a stack that is not up in the workspace's backend this state, in one write, and read it back."""
    cli, url, file = PulumiCli(workspace), backend.url(workspace), workspace.stack_file(name)
    there = stacks.read_at(workspace, url, name).get(name)
    if there and _holds_anything(there):
        raise TpiError(f"'{name}' has just been made in {backend.display_url(url)}.")
    if not there:
        had_a_file = file.exists()
        cli.create_stack(name)
        if not had_a_file:
            file.unlink(missing_ok=True)
    locks.clear_stale(workspace, url, name)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "state.json")
        copy.write_text(json.dumps(state), encoding="utf-8")
        cli.call("stack", "import", "--stack", name, "--file", str(copy))
    if _contents(export(cli, name)) != _contents(state):
        raise TpiError(f"{backend.display_url(url)} gave back another state of '{name}' than it was given.")
    if identity := stacks.from_deployment(name, state["deployment"]).identity:
        owners.record(identity["uuid"], workspace)
