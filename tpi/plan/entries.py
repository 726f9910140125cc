"""Working out a stack's entry in a plan from its two versions and its state, without asking a cluster or the engine."""

from tpi import policy, providers
from tpi.plan import configuration, deployed, descriptions, effects, leavers, refusals, sides
from tpi.plan.comparison import Comparison
from tpi.plan.records import UNCHANGED, Entry
from tpi.plan.sides import Version
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec


def entry_for(comparison: Comparison, name: str, *, named: bool) -> Entry:
    """A stack's entry, but for its status. One that the user `named` is held to the policy even if it is unchanged."""
    entry = _unchanged(comparison, name)
    old, new = comparison.before.get(name), comparison.after.get(name)
    if not new:
        _describe_deleted_file(comparison, entry)
    elif not new.spec:
        entry["change"] = "update" if old else "create"
        entry["summary"] = "its file is wrong"
        entry["refused"].append(new.error)
    elif comparison.is_destroyed(name):
        entry["summary"] = "destroyed, and stays so"
        entry["cost"] = {"before": None, "after": None}
        entry["notes"].append(f"Only `tpi {entry['kind']} create --name {name}` makes it anew.")
    else:
        _compare(comparison, entry, old if old and old.spec else None, new, named)
    return entry


def _unchanged(comparison: Comparison, name: str) -> Entry:
    old, new = comparison.old_spec(name), comparison.new_spec(name)
    latest = new or old
    return {
        "id": name,
        "status": UNCHANGED,
        "kind": refusals.kind(latest) if latest else None,
        "change": "none",
        "summary": "no change",
        "cost": {
            "before": comparison.price(name, old).to_json() if old else None,
            "after": comparison.price(name, new).to_json() if new else None,
        },
        "refused": [],
        "settings": [],
        "effects": [],
        "data_at_risk": [],
        "jobs": [],
        "evidence": None,
        "access": [],
        "drift": [],
        "notes": [],
        "unknown": [],
        "node_configuration": "",
        "resources": None,
    }


def _describe_deleted_file(comparison: Comparison, entry: Entry) -> None:
    name = entry["id"]
    stack, old = comparison.state.get(name), comparison.before.get(name)
    if stack and stack.identity.get("for_job"):  # Its file is on one machine only.
        return
    if comparison.committed is not None and name not in comparison.committed:
        entry["summary"] = "up, and its file was never merged"
        entry["unknown"].append(f"What '{name}' should be. Whoever made it should commit {sides.path_of(name)}.")
        return
    added = {other: new for other, new in comparison.after.items() if other not in comparison.before}
    renamed_to = [other for other, new in added.items() if old and new.spec == old.spec]
    kind = entry["kind"] or (stack and stack.kind) or "cluster"
    remedy = f"Restore {sides.path_of(name)}, run `tpi {kind} destroy {name}`, and only then delete the file."
    entry["change"] = "delete"
    entry["summary"] = "its file is deleted"
    if renamed_to:
        entry["summary"] = f"its file is renamed to {renamed_to[0]}"
        remedy += " A stack keeps its id for life: `name` sets what is shown."
    if stack and stack.resources:
        entry["refused"].append(f"'{name}' is up, and would go on running and billing with no file. {remedy}")
    elif not stack:
        entry["unknown"].append(f"Whether '{name}' is up. If it is, it bills on, and the merge is refused. {remedy}")


def _compare(comparison: Comparison, entry: Entry, old: Version | None, new: Version, named: bool) -> None:
    """For a stack whose file is valid. `old` is None if it is new."""
    name, spec, old_spec = entry["id"], new.spec, old.spec if old else None
    assert spec
    changed = not old or not old_spec or old_spec.model_dump() != spec.model_dump() or old.files != new.files
    outstanding = deployed.outstanding_work(comparison, name, spec, file_changed=changed)
    others = comparison.known_specs()

    if changed or outstanding or named or comparison.holds_all_to_policy:
        entry["refused"] += policy.broken_by(comparison.policy, name, spec)
    if isinstance(spec, ClusterSpec):
        if changed or any(storage in comparison.before for storage in spec.needs()):
            entry["refused"] += refusals.of_needs(spec, others)
        if spec.for_job and comparison.files_only:
            entry["refused"].append(
                "for_job: tpi sets this on a cluster that goes with one job, and is never committed."
            )
    if not changed and not outstanding:
        return

    _check_network(comparison, entry, spec)
    if isinstance(spec, ClusterSpec):
        entry["refused"] += refusals.of_system(name, old_spec, spec)
        entry["unknown"] += refusals.unchecked_system(old_spec, spec)
    by_group = _prices_by_group(comparison, name, spec)
    if not old_spec or by_group != _prices_by_group(comparison, name, old_spec):
        entry["notes"] += by_group
    if entry["cost"]["before"] != entry["cost"]["after"]:
        entry["notes"] += providers.get(spec.provider).pricing.caveats(spec, comparison.quote(name, spec))
    entry["access"] = descriptions.access(old_spec, spec)
    entry["settings"] = descriptions.settings(old_spec, spec)
    entry["node_configuration"] = configuration.diff(comparison.workspace, old, new)
    if not old or not old_spec:
        _describe_create(comparison, entry, spec)
        return
    _describe_update(comparison, entry, old_spec, spec)
    if outstanding:
        entry["effects"].append(outstanding)
    sleeps = isinstance(spec, ClusterSpec) and any(group.idle_stop for group in spec.groups_with_nodes())
    if sleeps and (old.files != new.files or outstanding):
        entry["notes"].append(f"Workers that are asleep then take no job until `tpi cluster start {name}`.")


def _prices_by_group(comparison: Comparison, name: str, spec: Spec) -> list[str]:
    return providers.get(spec.provider).pricing.by_group(spec, comparison.quote(name, spec))


def _check_network(comparison: Comparison, entry: Entry, spec: Spec) -> None:
    others = comparison.known_specs()
    if spec.network_stack and spec.network_stack not in others:
        command = f"`tpi network create --region {spec.table.regions[0]} --name {spec.network_stack}`"
        message = f"Its network '{spec.network_stack}' has no stack file, and must be up first: {command}."
        if comparison.files_only:  # It may be up all the same.
            entry["notes"].append(message)
        else:
            entry["refused"].append(message)
    entry["refused"] += refusals.of_network(spec, others)


def _describe_create(comparison: Comparison, entry: Entry, spec: Spec) -> None:
    stack = comparison.deployed(entry["id"])
    progress = "unfinished" if stack and stack.resources else "new"
    entry["change"] = "create"
    entry["summary"] = f"{progress}, {descriptions.shape(spec)} {descriptions.place(spec)}"
    if isinstance(spec, ClusterSpec):
        entry["notes"] += spec.saves_nothing(when_idle=True)


def _describe_update(comparison: Comparison, entry: Entry, old: Spec, new: Spec) -> None:
    found = effects.of_edit(entry["id"], old, new)
    entry["change"] = "update"
    entry["summary"] = descriptions.summary(old, new)
    entry["effects"] = found.lines
    entry["data_at_risk"] = found.at_risk
    entry["access"] += leavers.keys_kept(old, new, comparison.known_specs(), comparison.state)
    entry["refused"] += refusals.of_edit(entry["id"], old, new)
    if comparison.files_only and found.may_hit_jobs:
        entry["unknown"].append("Which running jobs this hits. `tpi plan` with an admin's key lists them.")
