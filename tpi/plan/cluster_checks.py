"""Asking a cluster whether it would refuse an edit now, and which of its jobs the edit hits."""

import logging

from tpi import providers
from tpi.clusters import activity, group_edits
from tpi.components.plugin import rollout
from tpi.components.plugin.identity import ClusterIdentity
from tpi.errors import Refused, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.plan import deployed, effects
from tpi.plan.comparison import Comparison
from tpi.plan.effects import Effects
from tpi.plan.records import AffectedJob, Entry
from tpi.spec.cluster import ClusterSpec
from tpi.workspace.stacks import Stack

log = logging.getLogger(__name__)

IN_THE_WAY = "has the update refused until it ends"  # A job's `effect`.


def add_to(entry: Entry, comparison: Comparison) -> None:
    """Add the cluster's answers to its entry, or else why it could not be asked."""
    name = entry["id"]
    stack, old, new = comparison.state.get(name), comparison.old_spec(name), comparison.new_spec(name)
    if entry["change"] != "update" or entry["refused"] or not stack:
        return
    cluster = stack.descriptor()
    if not cluster or not old or not isinstance(new, ClusterSpec):
        return
    found = effects.of_edit(name, old, new)
    try:
        if refusal := _refusal(stack, new, comparison.state):
            entry["refused"].append(refusal)
        if _is_stopped(cluster):
            entry["notes"].append("It is stopped, and stays so. Its nodes catch up when it is started.")
        elif found.may_hit_jobs:
            entry["jobs"] = _jobs_hit(cluster, found, _lost_groups(cluster, stack, new))
    except TpiError as error:
        entry["unknown"].append(f"Which running jobs this hits, and whether the cluster refuses it. {error}")


def _refusal(stack: Stack, spec: ClusterSpec, state: dict[str, Stack]) -> str | None:
    """What the update's first resource would refuse now, by its own checks. Raises if the cluster cannot be asked."""
    old, mounts = stack.identity, deployed.mounts(spec, state)
    volumes = providers.get(spec.provider).built_in_volumes(mounts.values())
    new = ClusterIdentity.inputs(stack.name, spec, mounts, old["location"], volumes)
    try:
        ClusterIdentity().check(old, new)
    except TpiError as error:
        return str(error)
    try:
        rollout.prepare(old, new, dry_run=True)
    except Refused as error:
        return str(error)
    return None


def _is_stopped(cluster: Descriptor) -> bool:
    try:
        return not activity.is_on(cluster)
    except TpiError as error:
        log.warning("Cannot tell whether '%s' is stopped: %s", cluster.id, error)
        return False


def _lost_groups(cluster: Descriptor, stack: Stack, spec: ClusterSpec) -> list[str]:
    after = providers.get(spec.provider).node_shapes(stack.name, spec)
    return group_edits.lost(cluster, stack.identity["nodes"], after)


def _jobs_hit(cluster: Descriptor, edit: Effects, lost_groups: list[str]) -> list[AffectedJob]:
    hit: list[AffectedJob] = []
    for job in activity.jobs(cluster):
        nodes = set(job["nodes"])
        if activity.in_the_way([job], edit.going, lost_groups):
            effect = IN_THE_WAY
        elif job["user"] in edit.removed_users:
            effect = "is canceled"
        elif nodes.intersection(edit.outdated):
            effect = "runs on, and its nodes change after it"
        elif nodes and edit.unmounted:
            effect = "runs on without that storage, or has the update refused if it is using it by then"
        else:
            continue
        hit.append({"id": job["name"], "user": job["user"], "nodes": job["nodes"], "effect": effect})
    return sorted(hit, key=lambda job: (job["id"], job["user"]))
