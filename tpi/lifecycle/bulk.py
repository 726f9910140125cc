"""Creating, stopping and destroying many clusters at once."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tpi import policy, providers, text
from tpi.clusters import status
from tpi.clusters.cluster_info import ClusterInfo, ClusterWithJob
from tpi.clusters.orphans import ORPHANED
from tpi.errors import BadInput, NotFound, TpiError
from tpi.jobs.push import push
from tpi.lifecycle import cluster_stacks, cost_estimate, destroy_checks, job_clusters, networks, power, updates
from tpi.spec.reading import Values
from tpi.text import Confirm, Say
from tpi.workspace.folder import Workspace

PARALLEL = 4


def _each(ids: list[str], action: Callable[[str], ClusterInfo]) -> list[ClusterInfo]:
    """Do something to each cluster, a few at a time. One that fails does not stop the others."""
    pool = ThreadPoolExecutor(PARALLEL)
    try:
        results = {name: pool.submit(action, name) for name in ids}
        failures = {name: error for name, result in results.items() if (error := result.exception())}
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        causes = "".join(f"\n{name}: {error}" for name, error in failures.items())
        raise TpiError(f"{len(failures)} of {len(ids)} failed. Run the command again to finish them.{causes}")
    return [result.result() for result in results.values()]


def run_on(cluster: ClusterInfo, command: str) -> ClusterWithJob:
    """Push a command as a job. Its id comes from the cluster and the command, so it runs once."""
    job = "j-" + hashlib.sha256(f"{cluster['uuid']} {command}".encode()).hexdigest()[:12]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.toml")
        file.write_text(f"commands = [{json.dumps(command, ensure_ascii=False)}]\n")
        return {**cluster, "job": push(file, cluster["id"], job_id=job, control=job_clusters)["id"]}


def create(
    workspace: Workspace,
    prefix: str | None,
    count: int,
    values: Values,
    say: Say,
    *,
    else_types: Sequence[str] = (),
    command: str | None = None,
    confirm: Confirm | None = None,
) -> list[ClusterInfo]:
    """Create `<prefix>-1` to `<prefix>-<count>`, and run `command` on each. Those that are up are left as they are."""
    prefix = prefix or updates.random_id("c")
    ids = [f"{prefix}-{number}" for number in range(1, count + 1)]
    choices = [values, *(values | {"instance_type": other} for other in else_types)]
    for name in ids:  # Each may be refused, and all have the same settings.
        specs = [cluster_stacks.plan(workspace, name, choice)[1] for choice in choices]
    if specs[0].traits.borrowed_machines and count > 1:
        raise BadInput(f"--count: a machine can be in only one `{specs[0].provider}` cluster.")
    up = {c["id"]: c for c in status.list_clusters(workspace) if c["status"] in (status.RUNNING, status.STOPPED)}
    new = [name for name in ids if name not in up]
    pricing = providers.get(specs[0].provider).pricing
    dearest = max(specs, key=lambda spec: pricing.nodes_per_hour(spec) or 0)
    policy.enforce(workspace, dict.fromkeys(new, dearest))
    if new and (network := cost_estimate.agree_to_clusters(workspace, new, specs, confirm or say)):
        networks.bring_up(workspace, network, say)
    say(f"Creating {text.some(new) or 'nothing new'}. To resume: --name {prefix}")

    def create_one(name: str) -> ClusterInfo:
        cluster = up.get(name) or cluster_stacks.create(
            workspace, name, values, say, else_types=else_types, confirm=lambda _: None
        )
        return run_on(cluster, command) if command else cluster

    return _each(ids, create_one)


def _matching(workspace: Workspace, prefix: str, count: int, skipped: Sequence[str]) -> list[str]:
    """The clusters whose id has this prefix, except those with a status in `skipped`. More than `count` is an error."""
    if not prefix:
        raise BadInput("--prefix is empty, and so would match every cluster.")
    ids = [c["id"] for c in status.list_clusters(workspace) if c["stack_file"] and c["status"] not in skipped]
    ids = [name for name in ids if name.startswith(prefix)]
    if not ids:
        raise NotFound(f"No cluster that this would change has an id that starts with '{prefix}'.")
    if len(ids) > count:
        raise TpiError(
            f"'{prefix}' matches {len(ids)} clusters, more than --count {count}: {', '.join(ids)}. Nothing was changed."
        )
    return ids


def stop(workspace: Workspace, prefix: str, count: int, confirm: Confirm, say: Say) -> list[ClusterInfo]:
    """Stop the clusters whose id has this prefix."""
    ids = _matching(workspace, prefix, count, (status.PENDING, ORPHANED, status.STOPPED, status.DESTROYED))
    clusters = {name: status.require_up(workspace, name, to="stop it") for name in ids}
    warnings = {name: power.assess_stop(cluster) for name, cluster in clusters.items()}
    question = f"Stop {text.count(len(ids), 'cluster')}: {', '.join(ids)}?"
    confirm("\n".join([*(line for lines in warnings.values() for line in lines), question]))
    return _each(ids, lambda name: power.stop_agreed(workspace, clusters[name], bool(warnings[name]), say))


def destroy(workspace: Workspace, prefix: str, count: int, confirm: Confirm, say: Say) -> list[ClusterInfo]:
    """Destroy the clusters whose id has this prefix. If any is protected, none is destroyed."""
    ids = _matching(workspace, prefix, count, (status.PENDING, ORPHANED, status.DESTROYED))
    found = {name: status.find_stack(workspace, name) for name in ids}
    losses = {name: destroy_checks.assess(stack) for name, stack in found.items()}
    question = f"Destroy {text.count(len(ids), 'cluster')}, with all homes, jobs and outputs: {', '.join(ids)}?"
    confirm("\n".join([*(line for loss in losses.values() for line in loss.warnings), question]))
    return _each(ids, lambda name: cluster_stacks.destroy_agreed(workspace, found[name], losses[name], say))
