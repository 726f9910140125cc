"""Making a plan: an entry for each stack, and then what depends on them all, such as the workspace's cost."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tpi import policy, text
from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.plan import cluster_checks, descriptions, evidence, preview, redaction, refusals, sides
from tpi.plan.comparison import Comparison
from tpi.plan.entries import entry_for
from tpi.plan.namesakes import Namesakes
from tpi.plan.records import CHANGED, FORMAT, REFUSED, UNCHANGED, Entry, Plan, Status, TotalCost
from tpi.plan.sides import Side
from tpi.providers import pricing
from tpi.spec.policy import Policy
from tpi.workspace import backend, git, stacks
from tpi.workspace.folder import TEMPLATE, Workspace
from tpi.workspace.stacks import Stack

log = logging.getLogger(__name__)

_WITHOUT_STATE = (
    "This plan compares files, with no state or credentials. It cannot know which stacks are up, stopped or destroyed, "
    "which jobs are running, what their accounting says of a change, what the engine would do, or what was changed by "
    "hand. It takes every stack to be up."
)


class _PolicyChange(NamedTuple):
    rules: Policy
    changes: list[str]
    error: str | None = None  # What is wrong with its file.


def plan(
    workspace: Workspace,
    only: Sequence[str] = (),
    *,
    base: str | None = None,
    with_state: bool = False,
    drift: bool = False,
    engine: bool = True,
    clusters: bool = True,
    namesakes: Namesakes | None = None,
) -> Plan:
    """Compare the workspace's files with the commit `base`, or else with the state.

    `with_state` compares stacks with the state, and the workspace's other files with `base`. With the state, it also
    asks the `clusters` and the `engine`. `namesakes` gets what was found under the names of new stacks.
    """
    files_only = bool(base) and not with_state
    if files_only and drift:
        raise BadInput("--drift looks at what is running, so it does not go with --base, unless --with-state does too.")
    commit = git.base(workspace.root, base) if base else None
    committed, earlier_policy = sides.read_commit(workspace, commit) if commit else (None, None)
    policy_change = _read_policy(workspace, earlier_policy)
    after = sides.read_files(workspace, as_git_would=files_only)
    if files_only and committed is not None:
        before = committed
        state = _state_without_credentials(workspace) if committed.keys() - after.keys() else {}
    else:
        state = stacks.read(workspace)
        before = sides.from_state(state)
    holds_all_to_policy = bool(policy_change.changes) or not commit
    comparison = Comparison(
        workspace, before, after, state, files_only, committed, policy_change.rules, holds_all_to_policy
    )

    entries = [entry_for(comparison, name, named=name in only) for name in _stack_names(comparison, only)]
    namesakes = namesakes or Namesakes()
    with ThreadPoolExecutor(4) as pool:
        if clusters and not files_only:
            list(pool.map(lambda entry: namesakes.add_to(entry, comparison), entries))
            list(pool.map(lambda entry: cluster_checks.add_to(entry, comparison), entries))
            list(pool.map(lambda entry: evidence.add_to(entry, comparison), entries))
        if engine and not files_only:
            list(pool.map(lambda entry: preview.add_to(entry, comparison, drift=drift), entries))
    refused = _check_together(comparison, entries, policy_change.error)
    for entry in entries:
        _conclude(entry)

    program = _program_changes(workspace, commit) if commit else []
    statuses = {entry["status"] for entry in entries}
    return {
        "format": FORMAT,
        "status": _status(
            refused=bool(refused) or REFUSED in statuses,
            changed=bool(policy_change.changes or program) or CHANGED in statuses,
        ),
        "base": commit,
        "cost": {"before": _total(comparison, before), "after": _total(comparison, _outcome(comparison, entries))},
        "policy": policy_change.changes,
        "program": program,
        "refused": refused,
        "unknown": [_WITHOUT_STATE] if files_only else [],
        "stacks": [each for each in entries if each["status"] != UNCHANGED or each["id"] in only or each["unknown"]],
    }


def _read_policy(workspace: Workspace, earlier_text: str | None) -> _PolicyChange:
    """`earlier_text` is the base commit's, if there is one."""
    try:
        rules = policy.read(workspace)
    except TpiError as error:
        return _PolicyChange(Policy(), [], str(error).replace(f"{workspace.root}/", ""))
    if earlier_text is None:
        return _PolicyChange(rules, [])
    try:
        earlier = policy.parse(earlier_text)
    except TpiError as error:
        log.warning("The base commit's policy cannot be compared with: %s", error)
        return _PolicyChange(rules, [])
    return _PolicyChange(rules, descriptions.settings(earlier, rules))


def _state_without_credentials(workspace: Workspace) -> dict[str, Stack]:
    """The stacks of a backend in a folder, and none of any other."""
    try:
        return stacks.read(workspace) if backend.folder(workspace) else {}
    except TpiError as error:
        log.warning("Cannot tell whether the stacks whose files have gone are up: %s", error)
        return {}


def _stack_names(comparison: Comparison, only: Sequence[str]) -> list[str]:
    names = {*comparison.before, *comparison.after}
    if not comparison.files_only:
        names.update(name for name, stack in comparison.state.items() if stack.resources)
    if missing := [name for name in only if name not in names]:
        reason = known.explain_only_connected(missing[0], "cluster")
        raise NotFound(reason or f"There is no stack '{missing[0]}'.{text.suggest(missing[0], sorted(names))}")
    return sorted(set(only) or names)


def _check_together(comparison: Comparison, entries: list[Entry], policy_error: str | None) -> list[str]:
    """Refuse stacks for reasons that lie outside them. Gives the reasons that are about the whole workspace."""
    refused = []
    due = [entry for entry in entries if entry["change"] in ("create", "update") and not entry["refused"]]
    if policy_error:
        refused.append(policy_error)
        for entry in due:
            entry["refused"].append("No update runs until the policy's file is mended.")
    _refuse_for_needs(comparison, due, entries)
    before, after = _counted_cost(comparison.before), _counted_cost(_outcome(comparison, entries))
    if over_the_limit := policy.broken_by_total(comparison.policy, before, after):
        refused.append(over_the_limit)
        for entry in due:
            costs_more = _counted_cost(comparison.after, entry["id"]) > _counted_cost(comparison.before, entry["id"])
            if costs_more and not entry["refused"]:
                entry["refused"].append("It adds to the workspace's cost, which would be over the policy's limit.")
    return refused


def _refuse_for_needs(comparison: Comparison, due: list[Entry], entries: list[Entry]) -> None:
    """Storage and networks must be up, or be made by this plan. Storage goes first, since it may need a network."""
    planned = {entry["id"]: entry for entry in entries}
    for entry in sorted(due, key=lambda entry: entry["kind"] == "cluster"):
        spec = comparison.new_spec(entry["id"])
        if not spec or entry["refused"]:
            continue
        for name in refusals.needs(spec):
            if name in comparison.before or (comparison.files_only and name not in planned):
                continue
            if name not in planned or planned[name]["change"] != "create":
                entry["refused"].append(f"It needs '{name}', which is not up, and which this plan does not make.")
            elif planned[name]["refused"]:
                entry["refused"].append(f"It needs '{name}', which is refused.")


def _status(*, refused: bool, changed: bool) -> Status:
    if refused:
        return REFUSED
    return CHANGED if changed else UNCHANGED


def _conclude(entry: Entry) -> None:
    """Set an entry's status. Of a refused edit nothing happens, so only what it asked for stays, under `settings`."""
    entry["refused"] = [redaction.hide_tokens(reason) for reason in entry["refused"]]
    entry["status"] = _status(refused=bool(entry["refused"]), changed=entry["change"] != "none" or bool(entry["drift"]))
    if entry["refused"]:
        entry.update({"effects": [], "data_at_risk": [], "access": [], "notes": [], "unknown": []})
        entry.update({"node_configuration": "", "resources": None})
        entry["jobs"] = [job for job in entry["jobs"] if job["effect"] == cluster_checks.IN_THE_WAY]
        entry["cost"]["after"] = entry["cost"]["before"]


def _outcome(comparison: Comparison, entries: list[Entry]) -> Side:
    """What is up once all that is not refused is applied."""
    refused = {entry["id"] for entry in entries if entry["refused"]}
    outcome = dict(comparison.before)
    if comparison.files_only:  # A stack whose file has gone is then taken to have been destroyed.
        outcome = {name: old for name, old in outcome.items() if name in comparison.after or name in refused}
    for entry in entries:
        name = entry["id"]
        if name in comparison.after and name not in refused and not comparison.is_destroyed(name):
            outcome[name] = comparison.after[name]
    return outcome


def _counted_cost(side: Side, only: str | None = None) -> float:
    """The dollars an hour that the policy counts, for all stacks or for one."""
    return sum(policy.counted_cost(each.spec) for name, each in side.items() if each.spec and only in (None, name))


def _total(comparison: Comparison, side: Side) -> TotalCost:
    prices = {name: comparison.price(name, version.spec) for name, version in side.items() if version.spec}
    per_hour = round(sum(price.counted for price in prices.values()), 4)
    billing = {name: price for name, price in prices.items() if price.basis != pricing.FREE}
    left_out = sorted(name for name, price in billing.items() if price.unpriced or not price.counted)
    return {"per_hour": per_hour, "per_month": round(per_hour * HOURS_A_MONTH, 2), "left_out": left_out}


def _program_changes(workspace: Workspace, commit: str) -> list[str]:
    """The program enforces the policy and runs with an operator's rights, and Pulumi.yaml says where the state is."""
    changed = git.changed(workspace.root, commit, TEMPLATE)
    return [f"{path} has changed, which can affect every stack. Read its diff." for path in changed]
