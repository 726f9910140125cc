"""Bringing stacks in line with their files after a merge. This never destroys, recreates or starts anything."""

from collections.abc import Sequence
from typing import TypedDict

from tpi.clusters import permissions
from tpi.errors import TpiError
from tpi.formats import parsing, pulumi, storage_descriptor
from tpi.lifecycle import updates
from tpi.plan import build, refusals, render, sides
from tpi.plan.namesakes import Namesakes
from tpi.plan.records import REFUSED, Entry, Plan
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.text import Confirm, Say
from tpi.tools import s3_server
from tpi.workspace import backend, git, shared_state, stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.pulumi_cli import PulumiCli
from tpi.workspace.stacks import Stack

APPLIED, SKIPPED, FAILED = "APPLIED", "SKIPPED", "FAILED"
_ORDER = ("network", "storage", "cluster")


class Result(TypedDict):
    """What became of one stack, as `tpi apply --json` shows it."""

    id: str
    status: str
    reason: str | None


def apply(
    workspace: Workspace,
    only: Sequence[str],
    confirm: Confirm,
    say: Say,
    *,
    base: str | None = None,
    from_ci: bool = False,
) -> list[Result]:
    """Show the plan, ask, and update each stack that differs from its file, after those that it needs.

    With `base`, a stack that is not up is created only if its file has changed since that commit.
    """
    if from_ci and backend.is_a_default(backend.url(workspace)):
        raise TpiError(
            "The state would be lost with this runner. Run `tpi init --backend s3://BUCKET`, and commit that."
        )
    plan = build.plan(workspace, only, base=base, with_state=True, engine=False, clusters=False)
    state = stacks.read(workspace)
    specs = _valid_specs(sides.read_files(workspace, as_git_would=False))
    committed = _valid_specs(sides.read_commit(workspace, git.base(workspace.root, base))[0]) if base else {}
    results: list[Result] = []
    due = []
    for entry in plan["stacks"]:
        name = entry["id"]
        if reason := _reason_to_skip(workspace, entry, specs.get(name), committed.get(name), state.get(name), from_ci):
            results.append({"id": name, "status": SKIPPED, "reason": reason})
            say(f"{name}: skipped: {reason}.")
        else:
            due.append(name)
    if not due:
        say("Nothing to apply.")
        if plan["refused"] and not results:
            raise TpiError("\n".join(plan["refused"]))
        return results

    namesakes = Namesakes()
    plan = build.plan(workspace, due, base=base, with_state=True, engine=False, namesakes=namesakes)
    say(render.as_text(plan))
    if plan["status"] == REFUSED:
        raise TpiError("Nothing was applied.")
    confirm(_question(workspace, plan, specs, namesakes))

    failed: set[str] = set()
    for entry in sorted(plan["stacks"], key=_turn):
        name = entry["id"]
        try:
            if blocking := failed.intersection(refusals.needs(specs[name])):
                raise TpiError(f"it needs '{min(blocking)}', which failed")
            _update(workspace, name, specs[name], state.get(name), namesakes, say)
            results.append({"id": name, "status": APPLIED, "reason": None})
        except TpiError as error:
            failed.add(name)
            say(f"{name}: {FAILED}: {error}")
            results.append({"id": name, "status": FAILED, "reason": str(error)})
    return results


def _valid_specs(side: sides.Side) -> dict[str, Spec]:
    return {name: version.spec for name, version in side.items() if version.spec}


def _reason_to_skip(
    workspace: Workspace, entry: Entry, spec: Spec | None, committed: Spec | None, stack: Stack | None, from_ci: bool
) -> str | None:
    if from_ci and spec and spec.traits.on_this_machine:
        return f"it is `{spec.provider}`, and so belongs to someone's own machine"
    if entry["change"] == "create":
        create = f"`tpi {entry['kind']} create --name {entry['id']}`"
        if stack and _was_being_destroyed(workspace, stack):
            return f"its destroy has begun. Finish that, and then {create} makes it anew"
        if spec and spec == committed:
            return f"it is not up, and its file is not new, so it may have been removed. {create} makes it"
    return entry["summary"] if entry["change"] == "none" else None


def _was_being_destroyed(workspace: Workspace, stack: Stack) -> bool:
    if any(step["type"] == "deleting" for step in stack.pending):
        return True
    cli = PulumiCli(workspace, stack.earlier_backend)
    printed = cli.call("stack", "history", "--json", "--page-size=50", "--stack", stack.name)
    history = parsing.loads(list[pulumi.HistoryEntry], printed, f"The history of '{stack.name}'")
    return next((each["kind"] for each in history if each["kind"] in ("update", "destroy")), None) == "destroy"


def _question(workspace: Workspace, plan: Plan, specs: dict[str, Spec], namesakes: Namesakes) -> str:
    new = [entry["id"] for entry in plan["stacks"] if entry["change"] == "create"]
    notes = [note for name in new for note in namesakes.require_answer(name)]
    if any(specs[name].traits.state_in_s3 for name in new):
        notes += shared_state.notice_before_renting(workspace)
    return "\n".join([*notes, "Apply this?"])


def _turn(entry: Entry) -> tuple[int, float, str]:
    """Within a kind, what saves money goes first, so that the workspace is never over its limit in between."""
    assert entry["kind"]
    before, after = entry["cost"]["before"], entry["cost"]["after"]
    old_rate = before["per_hour"] if before else None
    new_rate = after["per_hour"] if after else None
    return _ORDER.index(entry["kind"]), (new_rate or 0) - (old_rate or 0), entry["id"]


def _update(workspace: Workspace, name: str, spec: Spec, stack: Stack | None, namesakes: Namesakes, say: Say) -> None:
    if stack and (cluster := stack.descriptor()):
        permissions.require_admin(cluster, "update it")
    if isinstance(spec, StorageSpec) and spec.backing == storage_descriptor.SERVER:
        s3_server.ensure(say)
    say(f"Applying {name}.")
    with updates.lock_stack(workspace, name):
        updates.up(workspace, name, say, variables=namesakes.variables_for(name))
