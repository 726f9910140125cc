"""Taking back what is up, after its state was lost.

An update rebuilds the state in a backend that is thrown away, and it reaches the real one in a single write. Half a
state would be worse than none: a destroy would sweep by label with no guard, and an update would make the rest anew.
"""

import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi import providers, text
from tpi.clusters import orphans
from tpi.clusters.orphans import Namesake
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Mount
from tpi.lifecycle import state_move, updates
from tpi.providers.discovery import Found
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.groups import last_of_each_group
from tpi.spec.stack_file import Spec, StackFile, parse_spec
from tpi.text import Confirm, Say
from tpi.workspace import backend, shared_state, stacks
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

ADOPTED, FAILED = "ADOPTED", "FAILED"
_ORDER = ("network", "storage", "cluster")  # Each kind needs those before it.


class AdoptResult(TypedDict):
    """An entry of `tpi state adopt --json`. One that is FAILED is adopted too, but its first update failed."""

    id: str
    status: str
    uuid: str
    reason: str | None


class Orphan(NamedTuple):
    """A stack that is to be adopted."""

    id: str
    spec: Spec
    found: Found
    taken_from: str | None = None  # A backend that still has it.


def adopt(
    workspace: Workspace, only: Sequence[str], confirm: Confirm, say: Say, *, take: bool, uuids: Sequence[str]
) -> list[AdoptResult]:
    """Adopt the stacks in `only` with the storage and networks that they need, or else every one that is orphaned.

    `take` also adopts what another state may still have. `uuids` choose among several things of one name.
    """
    state = stacks.read(workspace)
    chosen = _choose(workspace, state, only, say, take, uuids)
    if unused := set(uuids) - {each.found.uuid for each in chosen.values()}:
        raise BadInput(f"--uuid {min(unused)}: nothing that is to be adopted has this UUID.")
    if not chosen:
        say("Nothing is up that has the name of a stack file, and that the state lacks.")
        return []
    _fill_in_uuids(chosen)
    kinds = workspace.kinds()
    due = sorted(chosen.values(), key=lambda each: (_ORDER.index(kinds[each.id]), each.id))
    if problems := [f"{each.id}: {line}" for each in due for line in _differences(each, chosen, state)]:
        raise TpiError(
            "\n".join([*problems, "Make each file say what is there, adopt it, and then edit it. Nothing was changed."])
        )
    lines = [_summary(each) for each in due]
    if any(each.spec.traits.state_in_s3 for each in due):
        lines += shared_state.notice_before_renting(workspace)
    confirm("\n".join([*lines, "Adopt these?"]))

    results = []
    for each in due:
        with updates.lock_stack(workspace, each.id):
            _rebuild_state(workspace, each, say)
            results.append(_update(workspace, each, say))
    return results


def _spec(workspace: Workspace, name: str) -> Spec:
    path = workspace.stack_file(names.check_id(name))
    if not path.exists():
        raise NotFound(
            f"There is no {path}. Get it from git, or write it again as it was, as `create --no-apply` does."
        )
    return parse_spec(StackFile(path).source, path)


def _needs(spec: Spec) -> list[str]:
    """The stacks that have to be in the state before this one."""
    storage = list(spec.needs()) if isinstance(spec, ClusterSpec) else []
    return [*storage, spec.network_stack] if spec.network_stack else storage


def _choose(
    workspace: Workspace, state: dict[str, Stack], only: Sequence[str], say: Say, take: bool, uuids: Sequence[str]
) -> dict[str, Orphan]:
    chosen: dict[str, Orphan] = {}

    def is_recorded(name: str) -> bool:
        return name in state and bool(state[name].identity)

    def add(orphan: Orphan) -> None:
        chosen[orphan.id] = orphan
        for name in _needs(orphan.spec):
            if name not in chosen and not is_recorded(name):
                add(required(name))

    def examined(name: str, spec: Spec, every: list[Namesake]) -> Orphan:
        its_uuid, owner = _the_one(name, every, uuids)
        if owner.in_use and owner.url and not (take and name in only):
            raise TpiError(
                f"'{name}' belongs to the state in {backend.display_url(owner.url)}. "
                "`tpi init --backend` shares that state. "
                f"`tpi state adopt {name} --take` takes it even so."
            )
        if not owner.is_gone and not take:
            raise TpiError(f"'{name}' was not adopted. {orphans.remedy(name, owner)}.")
        return Orphan(name, spec, orphans.examine(name, spec, its_uuid), owner.url)

    def required(name: str) -> Orphan:
        spec = _spec(workspace, name)
        if orphans.is_borrowed(name, spec):
            return Orphan(name, spec, Found(""))
        if every := orphans.namesakes(workspace, name, spec):
            return examined(name, spec, every)
        raise NotFound(f"Nothing called '{name}' is up where {workspace.stack_file(name).name} says.")

    for name in only:
        if is_recorded(name):
            say(f"The state has '{name}' already.")
        elif name not in chosen:
            add(required(name))
    if only:
        return chosen
    for name in workspace.stack_ids():
        if is_recorded(name) or name in chosen:
            continue
        try:
            spec = _spec(workspace, name)
            every = orphans.namesakes(workspace, name, spec)
        except TpiError as error:
            say(f"{name}: passed over, since tpi cannot tell whether it is up: {error}")
            continue
        if lost := [each for each in every if not each.owner.in_use]:
            add(examined(name, spec, lost))
    return chosen


def _the_one(name: str, every: list[Namesake], uuids: Sequence[str]) -> Namesake:
    """Of several things with one name, the one whose UUID was given, or else the one that no other state has."""
    named = [each for each in every if each.uuid in uuids]
    likely = named or [each for each in every if not each.owner.in_use] or every
    if len(likely) > 1:
        choices = "".join(f"\n  --uuid {each.uuid}" for each in likely)
        raise BadInput(f"{len(likely)} things are called '{name}'. Name the one to adopt:{choices}")
    return likely[0]


def _mounted(found: Found) -> dict[str, Mount]:
    """All the storage that a cluster says it has, by id."""
    if not found.descriptor:
        return {}
    cluster = Descriptor.from_json(found.descriptor)
    return {mount["id"]: mount for mount in cluster.mounts + cluster.private_buckets}


def _fill_in_uuids(chosen: dict[str, Orphan]) -> None:
    """Storage that has no label to keep its UUID in gets the one that clusters know it by."""
    mounts = {name: mount for each in chosen.values() for name, mount in _mounted(each.found).items()}
    for each in chosen.values():
        if not each.found.uuid:
            each.found.uuid = mounts[each.id]["uuid"] if each.id in mounts else str(uuid.uuid4())


def _differences(orphan: Orphan, chosen: dict[str, Orphan], state: dict[str, Stack]) -> list[str]:
    """Where a stack file does not say what is there.

    An edit is checked against the state. With none, it could end jobs or remove accounts unasked.
    """
    spec, found, lines = orphan.spec, orphan.found, list(orphan.found.differences)
    if not isinstance(spec, ClusterSpec):
        return lines
    nodes = spec.node_names(orphan.id)
    last_of_each = last_of_each_group(spec.worker_groups(orphan.id))
    needed = {nodes[0]} if found.may_lack_workers else {nodes[0], *last_of_each}
    if found.running.keys() - {*nodes} or needed - found.running.keys():
        lines.append(f"nodes: it has {text.some(sorted(found.running)) or 'none'}, and the file {text.some(nodes)}.")
    if not found.descriptor:
        return lines
    cluster, accounts, mounts = Descriptor.from_json(found.descriptor), spec.accounts(), _mounted(found)
    if cluster.instance_type != spec.instance_type:
        lines.append(f"instance_type: it is {cluster.instance_type}.")
    for name in spec.groups.keys() & cluster.groups.keys():
        if cluster.groups[name]["instance_type"] != spec.groups[name].instance_type:
            lines.append(f"groups.{name}.instance_type: it is {cluster.groups[name]['instance_type']}.")
    for user, account in cluster.users.items():
        if user not in accounts or accounts[user]["uid"] != account["uid"]:
            lines.append(f"users.{user}: it has this account, with UID {account['uid']}.")
    for name, mount in mounts.items():
        if name not in spec.needs():
            lines.append(f"storage: it has '{name}' attached, or as its `archive` or `backup`.")
        elif mount["uuid"] != (chosen[name].found.uuid if name in chosen else state[name].identity["uuid"]):
            lines.append(f"storage: its '{name}' is {mount['uuid']}, and this workspace has another.")
    return lines


def _summary(orphan: Orphan) -> str:
    summary, running = f"{orphan.id}: {orphan.found.uuid}, on {orphan.spec.provider}.", orphan.found.running
    if isinstance(orphan.spec, ClusterSpec):
        summary += f" It has {text.count(len(running), 'node')}, {sum(running.values())} running."
        if missing := [node for node in orphan.spec.node_names(orphan.id) if node not in running]:
            summary += f" {text.some(missing)} no longer exists, and is made anew."
        if not orphan.found.descriptor:
            summary += (
                f" Its accounts and storage cannot be read, and become the file's. {orphan.found.unread}".rstrip()
            )
    if orphan.taken_from:
        summary += (
            f" The state in {backend.display_url(orphan.taken_from)} still has it, and could destroy it. "
            f"Afterwards, run there: pulumi stack rm --force --preserve-config {orphan.id}"
        )
    return summary


def _rebuild_state(workspace: Workspace, orphan: Orphan, say: Say) -> None:
    """Run the stack's program against what is there, in a scratch backend, and move the result to the real one."""
    say(f"Adopting {orphan.id}.")
    if orphan.spec.traits.state_in_s3:
        shared_state.switch_to_shared_backend(workspace, orphan.id, orphan.spec.table.regions[0], say)
    with tempfile.TemporaryDirectory() as name:
        engine = Engine(workspace, backend.folder_url(Path(name)), explain=providers.explain)
        engine.create_stack(orphan.id)
        try:
            engine.update("up", orphan.id, lambda *_: None, orphan.found.save(Path(name, "found.json")))
        except TpiError as error:
            raise TpiError(f"{error}\n'{orphan.id}' was not adopted, and nothing of it was removed.") from None
        state = state_move.export(engine, orphan.id)
    resources = state_move.resources_of(state)
    if left := providers.get(orphan.spec.provider).unadopted(orphan.found, resources):
        raise TpiError(
            f"'{orphan.id}' was not adopted: it has {text.some(left)}, which its file does not describe. "
            "Make the file say what is there."
        )
    state_move.put(workspace, orphan.id, state)
    backend.remember(workspace, backend.url(workspace))


def _update(workspace: Workspace, orphan: Orphan, say: Say) -> AdoptResult:
    """An ordinary update configures a cluster's nodes, and records what would replace one."""
    if isinstance(orphan.spec, ClusterSpec):
        try:
            updates.up(workspace, orphan.id, say)
        except TpiError as error:
            say(f"'{orphan.id}' is adopted, and can be stopped or destroyed. Its update failed: {error}")
            return AdoptResult(id=orphan.id, status=FAILED, uuid=orphan.found.uuid, reason=str(error))
    say(f"{orphan.id}: {ADOPTED}")
    return AdoptResult(id=orphan.id, status=ADOPTED, uuid=orphan.found.uuid, reason=None)
