"""Clusters and storage. Each cluster loads by itself."""

from typing import Any

from fastapi import Request
from nicegui import ui

from tpi import text
from tpi.clusters import known, overview, status
from tpi.cost import report
from tpi.dashboard import board, frame, widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.widgets import Row, div
from tpi.formats.descriptor import Descriptor
from tpi.jobs import descriptions
from tpi.node.jobs.records import JOB_ID
from tpi.storage import status as storage_status
from tpi.workspace.folder import Workspace

_STALE = 180  # A worker reports its checks each minute.
_NODES = {"id": "Node", "status": "Status", "gpus": "GPUs in use", "cpus": "CPUs in use", "health": "Health"}
_QUEUE = {"id": "Job", "status": "Status", "user": "User", "gpus": "GPUs", "nodes": "Nodes", "created": "Created"}
_STORAGE = {
    "id": "Storage",
    "status": "Status",
    "type": "Type",
    "size": "Size",
    "mount": "Mounted at",
    "on": "Clusters",
}


def page(request: Request) -> None:
    with frame.page(request, "Clusters and storage", "Clusters and storage"):
        widgets.heading("Clusters", 1)
        widgets.live(Feed(_clusters, 5), _draw_clusters)
        widgets.heading("Storage", 1)
        widgets.live(Feed(_storage, 30), _draw_storage)


def _clusters() -> tuple[list[Descriptor], list[str]]:
    """Also those that have only a stack file."""
    workspace = Workspace.current()
    up = known.all_clusters()
    return up, [name for name in workspace.cluster_ids() if name not in [cluster.id for cluster in up]]


def _draw_clusters(found: tuple[list[Descriptor], list[str]]) -> None:
    if not any(found):
        widgets.empty("dns", "No clusters yet", "Run `tpi cluster create 1xH100`, or `tpi cluster connect`.")
    for cluster in found[0]:
        _card(cluster)
    if found[1]:
        widgets.note(f"Not up: {text.some(found[1], 20)}. See `tpi cluster list`.")


def _look(uuid: str) -> dict[str, Any]:
    """With what changes by the second left out, so that the card is drawn anew only for news."""
    try:
        seen = overview.of(board.current(uuid))
    except overview.Stopped as error:
        return {"stopped": str(error)}
    nodes = [_node(node, seen["time"]) for node in seen["nodes"]]
    gpus = [sum(node[key] for node in seen["nodes"]) for key in ("gpus_in_use", "gpus")]
    free = text.size(seen["state_volume"]["free"])
    return {"nodes": nodes, "gpus": gpus, "queue": seen["queue"], "trouble": seen["slurm_error"], "free": free}


def _node(node: dict[str, Any], now: float) -> Row:
    state: dict[str, Any] = node["slurm"] or status.FORGOTTEN
    report = node["health"]
    if report and report["faults"]:
        health = "; ".join(fault["message"] for fault in report["faults"])
    elif state["reason"]:
        health = state["reason"]
    elif not report or report["at"] < now - _STALE:
        health = "Checked when it wakes" if state["asleep"] else "Not checked lately"
    else:
        health = "Passes its checks"
    words = {"Asleep": state["asleep"], "Down": status.has_failed(state), "Drained": state["drained"]}
    return {
        "id": node["name"],
        "status": next((word for word, holds in words.items() if holds), "Busy" if node["cpus_in_use"] else "Idle"),
        "gpus": f"{node['gpus_in_use']} of {node['gpus']} {node['gpu_model']}" if node["gpus"] else "",
        "cpus": f"{node['cpus_in_use']} of {node['cpus']}",
        "health": safe(health),
    }


def _spent(cluster: Descriptor) -> str:
    rows = report.report(Workspace.current(), cluster.id)["clusters"]
    return text.dollars(next((row["cost"] for row in rows if row["uuid"] == cluster.uuid), None))


def _card(cluster: Descriptor) -> None:
    spent = Feed(lambda: _spent(cluster), 60)

    def show_spent() -> None:
        spent.poke()
        cost_so_far.text = f"Cost so far: {spent.value or ('unknown' if spent.error else '…')}"

    with div("panel padded stack cluster"):
        with div("line"):
            widgets.heading(cluster.id)
            placeholders = " (placeholders)" * cluster.placeholder_gpus
            price = f", {text.dollars(cluster.price_per_hour)} an hour" * bool(cluster.price_per_hour)
            widgets.note(f"{len(cluster.workers)} x {cluster.instance_type}{placeholders} on {cluster.provider}{price}")
            ui.space()
            cost_so_far = ui.label()
            widgets.while_shown(show_spent)
        feed = Feed(lambda: _look(cluster.uuid), 3)
        widgets.live(feed, lambda seen: _draw_cluster(cluster, seen), f"{cluster.id} does not answer")


def _draw_cluster(cluster: Descriptor, seen: dict[str, Any]) -> None:
    if "stopped" in seen:
        widgets.banner(seen["stopped"], "info")
        return
    if seen["trouble"]:
        widgets.banner(seen["trouble"])
    bad = [node["id"] for node in seen["nodes"] if node["status"] in ("Down", "Drained")]
    waiting, (used, gpus) = sum(job["status"] == "Pending" for job in seen["queue"]), seen["gpus"]
    with div("figures"):
        widgets.facts(
            {
                "GPUs in use": f"{used} of {gpus}" if gpus else None,
                "Nodes in service": f"{len(seen['nodes']) - len(bad)} of {len(seen['nodes'])}",
                "Running": len(seen["queue"]) - waiting,
                "Waiting": waiting,
                "Free for homes and jobs": seen["free"],
            }
        )
    if bad:
        widgets.banner(f"Out of service: {text.some(bad)}. `tpi doctor {cluster.id}` says what to do.", "warning")
    widgets.table(_NODES, sorted(seen["nodes"], key=lambda node: node["id"] not in bad), 16, status="status")
    rows = [
        job
        | {
            "href": f"/jobs/{job['id']}" * bool(JOB_ID.fullmatch(job["id"])),
            "status": job["status"] + f" #{job['queue_position']}" * bool(job["queue_position"]),
            "nodes": text.some(job["nodes"], 4),
            "created": descriptions.local_time(job["created"]),
        }
        for job in seen["queue"]
    ]
    if rows:
        widgets.table(_QUEUE, rows, 10, id="link", status="status")
    else:
        widgets.note("Its queue is empty.")


def _storage() -> list[Row]:
    """Someone who has only joined a cluster knows just what it has attached."""
    workspace = Workspace.current()
    own = storage_status.list_storage(workspace) if workspace.storage_ids() else []
    found = {each["uuid"] or each["id"]: each for each in own}
    for cluster in known.cached(workspace):
        for mount in (mount for mount in cluster.mounts if mount["uuid"] not in [each["uuid"] for each in own]):
            attached = {"status": "READY", "mount": mount["path"], "clusters": []}
            found.setdefault(mount["uuid"], mount | attached)["clusters"].append(cluster.id)
    return [
        {
            **{key: each[key] for key in ("id", "type", "mount")},
            "status": each["status"].capitalize(),
            "size": f"{each['size_gb']:,} GB" if each.get("size_gb") else "",
            "on": ", ".join(each["clusters"]),
        }
        for each in found.values()
        if each["status"] != storage_status.DESTROYED
    ]


def _draw_storage(rows: list[Row]) -> None:
    if rows:
        widgets.table(_STORAGE, rows, status="status")
    else:
        with div("panel"):
            widgets.empty("storage", "No storage yet", "`tpi storage create 100` makes a shared volume.")
