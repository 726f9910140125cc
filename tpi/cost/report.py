"""Spend so far, from the clusters' own meters and the rates of storage."""

import contextlib
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from tpi import text
from tpi.clusters import activity, known, meter_readings, pending_teardowns, standing_charges, stop_reason
from tpi.durations import seconds
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.jobs import archives
from tpi.node.jobs.records import JOB_ID
from tpi.node.metering import usage
from tpi.node.metering.usage import Amount, Reading
from tpi.storage import spend
from tpi.text import timestamp
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

Row = dict[str, Any]


def moment(since: str) -> float:
    """A date, a time, or how long ago."""
    with contextlib.suppress(ValueError):
        return time.time() - seconds(since)
    try:
        return datetime.fromisoformat(since).timestamp()
    except ValueError:
        raise BadInput(f"--since {since}: expected a date such as 2026-12-01, or a time ago such as 7d.") from None


def _ask(workspace: Workspace, cluster: Descriptor, warnings: list[str]) -> tuple[str, stop_reason.Words]:
    """Save a new reading if it runs. Gives its status, and what it said if it stopped itself."""
    with contextlib.suppress(TpiError):
        if not cluster.is_connected and not activity.is_on(cluster, cluster.login.name):
            if (said := stop_reason.read(cluster)).get("why") == "teardown":
                pending_teardowns.watch(cluster, workspace)
            return "STOPPED", said
    try:
        meter_readings.save(meter_readings.take(cluster), workspace)
    except TpiError as error:
        warnings.append(f"'{cluster.id}' could not be read, so its spend may be higher. {error}")
        return "FAILED", {}
    return "RUNNING", {}


def report(workspace: Workspace, cluster_id: str | None = None, since: float = 0) -> dict[str, Any]:
    """Dollars are None where a price is unknown. `total` adds up those that are known."""
    warnings: list[str] = []
    up = [cluster for cluster in known.refreshed(workspace) if cluster_id in (None, cluster.id)]
    with ThreadPoolExecutor(16) as pool:
        asked = dict(zip((c.uuid for c in up), pool.map(lambda c: _ask(workspace, c, warnings), up), strict=True))
    archived = {shelf.cluster.uuid: shelf.usage for shelf in archives.shelves(workspace, warnings)}
    saved = {each["uuid"]: each for each in meter_readings.saved(workspace)}
    found = [*saved.values(), *archived.values()]
    latest = {each["uuid"]: each for each in sorted(found, key=lambda each: each["at"])}
    for cluster in up:
        latest.setdefault(cluster.uuid, meter_readings.empty(cluster))
    chosen = [each for each in latest.values() if cluster_id in (None, each["cluster"])]
    if cluster_id and not chosen:
        raise NotFound(
            f"There is no spend of a cluster '{cluster_id}'.{text.suggest(cluster_id, (r['cluster'] for r in found))}"
        )

    ends = {uuid: standing_charges.Ends(*each.get("ends", ())) for uuid, each in saved.items()}
    counted: dict[str, float] = {}
    for cluster in up:
        status, said = asked[cluster.uuid]
        if status != "RUNNING":
            ends[cluster.uuid] = standing_charges.so_far(cluster, latest[cluster.uuid], said, counted, warnings)
    charged = {cluster.uuid for cluster in up if "disks" in cluster.charges}

    clusters, jobs = [], list[Row]()
    for reading in sorted(chosen, key=lambda each: (each["cluster"], each["at"])):
        status, said = asked.get(reading["uuid"], ("DESTROYED", reading.get("words", {})))
        row, its_jobs = _of_cluster(reading, since)
        if said.get("at", 0) > reading["at"]:
            row["cost"] = row["cost"] if since else said["spent"]
            if reading["uuid"] not in archived or said["kept"]:
                warnings.append(f"'{row['id']}' stopped itself, and its jobs are known only up to its last reading.")
        elif not reading["at"]:
            row["cost"] = None
        rest = standing_charges.cost(reading, said, ends.get(reading["uuid"], standing_charges.Ends()), since)
        if reading["uuid"] in charged and "charges" not in reading and "standing" not in said:
            warnings.append(f"The disks of '{row['id']}' are not counted: this machine has yet to read their meter.")
            rest = rest if reading["at"] else None
        clusters.append({"id": row["id"], "status": status} | row | _costs(row["cost"], rest))
        jobs += its_jobs
    storage = _storage(workspace, up if cluster_id else None, since, warnings)
    parts = [row[key] for row in clusters for key in ("node_cost", "standing_cost")] + [row["cost"] for row in storage]
    seen = sum(row["worker_seconds"] for row in clusters)
    return {
        "since": timestamp(since),
        "total": usage.rounded(sum(part or 0 for part in parts)),
        "unpriced": [row["id"] for row in clusters if row["cost"] is None],
        "unpriced_storage": [row["id"] for row in storage if row["cost"] is None],
        "idle_share": round(sum(row["idle_seconds"] for row in clusters) / seen, 4) if seen else None,
        "clusters": clusters,
        "storage": storage,
        "users": _by("user", [(job["user"], job) for job in jobs]),
        "tags": _by("tag", [(tag, job) for job in jobs for tag in dict.fromkeys(job["tags"]) or [None]]),
        "jobs": sorted(jobs, key=_dearest),
        "warnings": sorted(warnings),
    }


def _costs(of_nodes: float | None, rest: float | None) -> Row:
    whole = None if of_nodes is None or rest is None else of_nodes + rest
    return {"cost": usage.rounded(whole), "node_cost": of_nodes, "standing_cost": usage.rounded(rest)}


def _storage(workspace: Workspace, of: list[Descriptor] | None, since: float, warnings: list[str]) -> list[Row]:
    """Each once, however many clusters have it: all of the workspace's, or what those in `of` have."""
    try:
        found = stacks.read(workspace)
    except TpiError as error:
        warnings.append(f"Storage is not counted, since the state could not be read. {error}")
        return []
    up = {its.uuid: stack for stack in found.values() if (its := stack.storage())}
    if of is not None:
        up = {uuid: stack for uuid, stack in up.items() if {c.id for c in of} & {*stacks.attached_to(found, uuid)}}
    with ThreadPoolExecutor(8) as pool:
        metered = list(filter(None, pool.map(lambda stack: spend.of_stack(stack, warnings), up.values())))
    if of is None:
        metered += [each for each in spend.of_destroyed(workspace) if each["uuid"] not in up]
    return [
        {
            "id": each["id"],
            "status": "READY" if each["uuid"] in up else "DESTROYED",
            "uuid": each["uuid"],
            "clusters": stacks.attached_to(found, each["uuid"]),
            "cost": usage.rounded(usage.within(each["spans"], since).dollars),
        }
        for each in sorted(metered, key=lambda each: each["id"])
    ]


def _shown(amount: Amount) -> Row:
    return {"node_seconds": round(amount.seconds, 1), "cost": usage.rounded(amount.dollars)}


def _dearest(row: Row) -> tuple[float, float]:
    return -(row["cost"] or 0), -row["node_seconds"]


def _of_cluster(reading: Reading, since: float) -> tuple[Row, list[Row]]:
    jobs: dict[tuple[str, str], tuple[Row, Amount]] = {}
    used = Amount()
    for run, amount in zip(reading["runs"], usage.divide(reading, since), strict=True):
        if run["ended"] >= since:
            name = run["name"] if JOB_ID.fullmatch(run["name"]) else f"slurm-{run['slurm_id']}"
            job = {"id": name, "cluster": reading["cluster"], "user": run["user"], "tags": run["tags"]}
            jobs[run["user"], name] = job, jobs.get((run["user"], name), (job, Amount()))[1].plus(amount)
            used = used.plus(amount)
    whole = usage.total(reading["spans"], since)
    workers = usage.total({n: spans for n, spans in reading["spans"].items() if n not in reading["jumphosts"]}, since)
    idle = max(0, workers.seconds - used.seconds)
    return {
        "id": reading["cluster"],
        "uuid": reading["uuid"],
        "as_of": timestamp(reading["at"]),
        **_shown(whole),
        "idle_cost": None if whole.dollars is None else usage.rounded(max(0, whole.dollars - (used.dollars or 0))),
        "worker_seconds": round(workers.seconds, 1),
        "idle_seconds": round(idle, 1),
        "idle_share": round(idle / workers.seconds, 4) if workers.seconds else None,
    }, [job | _shown(amount) for job, amount in jobs.values()]


def _by(key: str, pairs: list[tuple[str | None, Row]]) -> list[Row]:
    amounts, counts = defaultdict[str | None, Amount](Amount), defaultdict[str | None, int](int)
    for name, job in pairs:
        amounts[name] = amounts[name].plus(Amount(job["node_seconds"], job["cost"]))
        counts[name] += 1
    return sorted(({key: name, "jobs": counts[name], **_shown(its)} for name, its in amounts.items()), key=_dearest)
