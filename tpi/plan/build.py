"""Making a plan. Its JSON is a format that programs read: see docs/review.md."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tpi import policy, providers, text
from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.plan import descriptions, redaction, refusals, sides
from tpi.plan.entries import CHANGED, REFUSED, UNCHANGED, Comparison, Entry, withhold
from tpi.plan.sides import Side
from tpi.providers import pricing
from tpi.spec.policy import Policy
from tpi.workspace import backend, git, stacks
from tpi.workspace.folder import TEMPLATE, Workspace
from tpi.workspace.stacks import Stack

FORMAT = 1

_WITHOUT_STATE = (
    "This plan compares files, with no state or credentials. It cannot know which stacks are up, stopped or destroyed, "
    "which jobs are running, what the engine would do, or what was changed by hand. It takes every stack to be up."
)

Plan = dict[str, Any]


def plan(
    workspace: Workspace,
    only: Sequence[str] = (),
    *,
    base: str | None = None,
    with_state: bool = False,
    drift: bool = False,
    engine: bool = True,
    clusters: bool = True,
) -> Plan:
    """Against the commit `base`, or else against the state. `with_state` compares stacks with the state, and the
    workspace's other files with `base`. With the state, it also asks the `clusters` and the `engine`."""
    files_only = bool(base) and not with_state
    if files_only and drift:
        raise BadInput("--drift looks at what is running, so it does not go with --base, unless --with-state does too.")
    commit = git.base(workspace.root, base) if base else None
    committed, earlier_policy = sides.of_commit(workspace, commit) if commit else (None, "")
    rules, refused, changes = Policy(), [], list[str]()
    try:
        rules = policy.read(workspace)
        with contextlib.suppress(TpiError):
            changes = descriptions.settings(policy.parse(earlier_policy), rules) if commit else []
    except TpiError as error:
        refused.append(str(error).replace(f"{workspace.root}/", ""))
    after = sides.of_files(workspace, as_git_would=files_only)
    if files_only and committed is not None:
        before, state = committed, _state_at_hand(workspace) if committed.keys() - after.keys() else {}
    else:
        before = sides.of_state(state := stacks.read(workspace))
    sides_of = Comparison(workspace, before, after, state, files_only, committed, rules, bool(changes) or not commit)

    entries = _entries(sides_of, only, drift, engine and not files_only, clusters and not files_only)
    due = [entry for entry in entries if entry["change"] in ("create", "update") and not entry["refused"]]
    for entry in due if refused else ():
        entry["refused"].append("No update runs until the policy's file is mended.")
    _refuse_for_needs(sides_of, due, entries)
    if too_much := policy.broken_by_total(rules, _limited(before), _limited(_outcome(sides_of, entries))):
        refused.append(too_much)
        for entry in (entry for entry in due if not entry["refused"]):
            if _limited(after, entry["id"]) > _limited(before, entry["id"]):
                entry["refused"].append("It adds to the workspace's cost, which would be over the policy's limit.")
    shown = _concluded(entries, only)
    program = _program_changes(workspace, commit) if commit else []
    statuses = {entry["status"] for entry in shown} | {REFUSED * bool(refused), CHANGED * bool(changes or program)}
    return {
        "format": FORMAT,
        "status": next((status for status in (REFUSED, CHANGED) if status in statuses), UNCHANGED),
        "base": commit,
        "cost": {"before": _total(sides_of, before), "after": _total(sides_of, _outcome(sides_of, entries))},
        "policy": changes,
        "program": program,
        "refused": refused,
        "unknown": [_WITHOUT_STATE] * files_only,
        "stacks": shown,
    }


def _state_at_hand(workspace: Workspace) -> dict[str, Stack]:
    """A backend in a folder takes no credentials."""
    with contextlib.suppress(TpiError):
        if backend.folder(workspace):
            return stacks.read(workspace)
    return {}


def _entries(of: Comparison, only: Sequence[str], drift: bool, engine: bool, clusters: bool) -> list[Entry]:
    up = () if of.files_only else (name for name, stack in of.state.items() if stack.resources)
    every = sorted({*of.before, *of.after, *up})
    for name in (name for name in only if name not in every):
        why = known.only_connected(name, "cluster")
        raise NotFound(why or f"There is no stack '{name}'.{text.suggest(name, every)}")
    entries = [of.entry(name, named=name in only) for name in every if name in only or not only]
    with ThreadPoolExecutor(4) as pool:
        if clusters:
            list(pool.map(of.ask_for_namesakes, entries))
            list(pool.map(of.ask_the_cluster, entries))
        if engine:
            list(pool.map(lambda entry: of.ask_the_engine(entry, drift), entries))
    return entries


def _refuse_for_needs(of: Comparison, due: list[Entry], entries: list[Entry]) -> None:
    """Storage and networks must be up, or be made by this plan. Storage goes first, since it may need a network."""
    planned = {entry["id"]: entry for entry in entries}
    for entry in sorted(due, key=lambda entry: entry["kind"] == "cluster"):
        spec = of.after[entry["id"]].spec
        for name in refusals.needs(spec) if spec and not entry["refused"] else ():
            if name in of.before or (of.files_only and name not in planned):
                continue
            if name not in planned or planned[name]["change"] != "create":
                entry["refused"].append(f"It needs '{name}', which is not up, and which this plan does not make.")
            elif planned[name]["refused"]:
                entry["refused"].append(f"It needs '{name}', which is refused.")


def _concluded(entries: list[Entry], only: Sequence[str]) -> list[Entry]:
    """Those that are worth showing, each with its status."""
    for entry in entries:
        entry["refused"] = list(map(redaction.tokens, entry["refused"]))
        changed = entry["change"] != "none" or entry["drift"]
        entry["status"] = REFUSED if entry["refused"] else CHANGED if changed else UNCHANGED
        if entry["refused"]:
            withhold(entry)
    return [each for each in entries if each["status"] != UNCHANGED or each["id"] in only or each["unknown"]]


def _outcome(of: Comparison, entries: list[Entry]) -> Side:
    """What is up once all that is not refused is applied."""
    refused = {entry["id"] for entry in entries if entry["refused"]}
    kept = {name: old for name, old in of.before.items() if name in {*of.after, *refused} or not of.files_only}
    applied = (entry["id"] for entry in entries if entry["id"] in of.after and entry["id"] not in refused)
    return kept | {name: of.after[name] for name in applied if not of.is_destroyed(name)}


def _limited(side: Side, only: str | None = None) -> float:
    """The cost that the policy counts."""
    return sum(policy.counted_cost(its.spec) for name, its in side.items() if its.spec and only in (None, name))


def _total(of: Comparison, side: Side) -> dict[str, Any]:
    priced = {name: providers.price(its.spec, of.quote(name, its.spec)) for name, its in side.items() if its.spec}
    per_hour = round(sum(price.counted for price in priced.values()), 4)
    left_out = sorted(name for name, price in priced.items() if price.basis != pricing.FREE and not price.counted)
    return {"per_hour": per_hour, "per_month": round(per_hour * HOURS_A_MONTH, 2), "left_out": left_out}


def _program_changes(workspace: Workspace, commit: str) -> list[str]:
    """One of these enforces the policy, and runs with an operator's rights. The other says where the state is."""
    changed = git.changed(workspace.root, commit, TEMPLATE)
    return [f"{path} has changed, which can affect every stack. Read its diff." for path in changed]
