"""Bringing stacks in line with their files after a merge. This never destroys, recreates or starts anything."""

import json
from collections.abc import Sequence
from typing import Any

from tpi.clusters import orphans, permissions
from tpi.errors import TpiError
from tpi.formats import storage_descriptor
from tpi.lifecycle import updates
from tpi.plan import build, refusals, render, sides
from tpi.plan.entries import REFUSED
from tpi.spec.storage import StorageSpec
from tpi.text import Confirm, Say
from tpi.tools import s3_server
from tpi.workspace import backend, git, shared_state, stacks
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

APPLIED, SKIPPED, FAILED = "APPLIED", "SKIPPED", "FAILED"
_ORDER = ("network", "storage", "cluster")


def apply(
    workspace: Workspace,
    only: Sequence[str],
    confirm: Confirm,
    say: Say,
    *,
    base: str | None = None,
    from_ci: bool = False,
) -> list[dict[str, Any]]:
    """With `base`, a stack that is not up is created only if its file has changed since that commit."""
    if from_ci and backend.is_a_default(backend.url(workspace)):
        raise TpiError(
            "The state would be lost with this runner. Run `tpi init --backend s3://BUCKET`, and commit that."
        )
    plan = build.plan(workspace, only, base=base, with_state=True, engine=False, clusters=False)
    state = stacks.read(workspace)
    files = sides.of_files(workspace, as_git_would=False)
    earlier = sides.of_commit(workspace, git.base(workspace.root, base))[0] if base else {}
    skipped = {}
    for entry in plan["stacks"]:
        name, spec = entry["id"], files[entry["id"]].spec if entry["id"] in files else None
        create = f"`tpi {entry['kind']} create --name {name}`"
        if from_ci and spec and spec.traits.on_this_machine:
            skipped[name] = f"it is `{spec.provider}`, and so belongs to someone's own machine"
        elif entry["change"] == "create" and name in state and _was_being_destroyed(workspace, state[name]):
            skipped[name] = f"its destroy has begun. Finish that, and then {create} makes it anew"
        elif entry["change"] == "create" and spec and name in earlier and earlier[name].spec == spec:
            skipped[name] = f"it is not up, and its file is not new, so it may have been removed. {create} makes it"
        elif entry["change"] == "none":
            skipped[name] = entry["summary"]
    results = [{"id": name, "status": SKIPPED, "reason": why} for name, why in skipped.items()]
    for result in results:
        say(f"{result['id']}: skipped: {result['reason']}.")
    if not (due := [entry["id"] for entry in plan["stacks"] if entry["id"] not in skipped]):
        say("Nothing to apply.")
        if plan["refused"] and not skipped:
            raise TpiError("\n".join(plan["refused"]))
        return results
    plan = build.plan(workspace, due, base=base, with_state=True, engine=False)
    say(render.as_text(plan))
    if plan["status"] == REFUSED:
        raise TpiError("Nothing was applied.")
    new = {
        each["id"]: spec for each in plan["stacks"] if each["change"] == "create" and (spec := files[each["id"]].spec)
    }
    notes = [line for name, spec in new.items() for line in orphans.require_new(workspace, name, spec)]
    notes += shared_state.before_renting(workspace) if any(spec.traits.billed for spec in new.values()) else []
    confirm("\n".join([*notes, "Apply this?"]))

    failed: set[str] = set()
    for entry in sorted(plan["stacks"], key=lambda entry: (_ORDER.index(entry["kind"]), _rise(entry), entry["id"])):
        name, spec, reason = entry["id"], files[entry["id"]].spec, None
        assert spec
        try:
            if blocking := failed.intersection(refusals.needs(spec)):
                raise TpiError(f"it needs '{min(blocking)}', which failed")
            if name in state and (cluster := state[name].descriptor()):
                permissions.require_admin(cluster, "update it")
            if isinstance(spec, StorageSpec) and spec.backing == storage_descriptor.SERVER:
                s3_server.ensure(say)
            say(f"Applying {name}.")
            with updates.exclusive(workspace, name):
                updates.up(workspace, name, say)
        except TpiError as error:
            failed.add(name)
            say(f"{name}: {FAILED}: {(reason := str(error))}")
        results.append({"id": name, "status": FAILED if reason else APPLIED, "reason": reason})
    return results


def _rise(entry: dict[str, Any]) -> float:
    """What saves money goes first, so that the workspace is never over its limit in between."""
    before, after = ((price or {}).get("per_hour") or 0 for price in entry["cost"].values())
    return float(after - before)


def _was_being_destroyed(workspace: Workspace, stack: Stack) -> bool:
    if any(step["type"] == "deleting" for step in stack.pending):
        return True
    engine = Engine(workspace, stack.elsewhere)
    history = json.loads(engine.call("stack", "history", "--json", "--page-size=50", "--stack", stack.name))
    return next((each["kind"] for each in history if each["kind"] in ("update", "destroy")), None) == "destroy"
