"""The requests that show how a cluster is doing. Any user may make them."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

from tpi.files import read_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message
from tpi.node import slurm
from tpi.node.backup import status as backups
from tpi.node.hardware import bandwidth, health, links
from tpi.node.jobs.records import JOB_ID
from tpi.node.rpc import operators
from tpi.node.rpc.serving import Handler, replying
from tpi.node.slurm import priorities, whole_queue
from tpi.text import timestamp


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError, OSError):
        return dict(read_json(path) or {})
    return {}


def _in_use() -> dict[str, dict[str, int]]:
    columns = "--Format=NodeList:|,CPUsState:|,GresUsed:|"
    rows = slurm.call("sinfo", "--noheader", "--Node", f"--partition={priorities.PLAIN}", columns, timeout=8)
    return {
        name: {
            "cpus_in_use": int(cpus),
            "gpus_in_use": sum(map(int, re.findall(r"gpu(?::[^:]+)?:(\d+)(?=[(,]|$)", gres))),
        }
        for name, cpus, gres in re.findall(r"^(\S+?) *\| *(\d+)/.*?\| *(.*?) *\|", rows, re.M)
    }


def _queue() -> list[dict[str, Any]]:
    """What runs, and then what waits, in its order."""
    known, sizes = whole_queue.with_sizes()
    jobs = [job for job in known if job.state not in slurm.ENDED]
    places = priorities.places(jobs)
    return [
        {
            "id": job.name if JOB_ID.fullmatch(job.name) else f"slurm-{job.slurm_id}",
            "status": "Pending" if job.state in ("PENDING", "CONFIGURING") else "Running",
            "user": job.user,
            "nodes": slurm.hosts(job.nodes),
            "gpus": sizes.get(job.slurm_id, {}).get("gpus"),
            "queue_position": places.get(job.slurm_id),
            "created": timestamp(job.submitted),
        }
        for job in sorted(jobs, key=lambda job: (job.state == "PENDING", places.get(job.slurm_id) or len(jobs)))
    ]


def _overview(_: Message) -> Message:
    cluster, disk = Descriptor.read(layout.DESCRIPTOR), os.statvfs(layout.STATE)
    states: dict[str, Any] = {}
    try:
        states, used, queue, trouble = operators.node_states()["nodes"], _in_use(), _queue(), None
    except slurm.SlurmError as error:
        used, queue, trouble = {}, [], str(error)
    nodes = [
        {
            "name": node.name,
            "gpus": node.gpus,
            "gpu_model": node.gpu_model,
            "cpus": node.cpus,
            **used.get(node.name, {"cpus_in_use": 0, "gpus_in_use": 0}),
            "slurm": states.get(node.name),
            "health": _read(layout.HEALTH / f"{node.name}.json") or None,
        }
        for node in cluster.workers
    ]
    return {
        "nodes": nodes,
        "queue": queue,
        "slurm_error": trouble,
        "state_volume": {"size": disk.f_blocks * disk.f_frsize, "free": disk.f_bavail * disk.f_frsize},
        "webhook": {"error": told.get("error")} if (told := _read(layout.ANNOUNCED)) else None,
        "backup": backups.summary(cluster),
        "tpi_version": cluster.tpi_version,
        "time": time.time(),
    }


def _check(_: Message) -> Message:
    """Asked on a worker."""
    ports = [port._asdict() for port in links.ports() if port.active]
    return {"health": health.Question().answer(), "ports": ports, "time": time.time()}


HANDLERS: dict[str, Handler] = {
    "overview": replying(_overview),
    "check": replying(_check),
    "bandwidth-receive": lambda request, wire: bandwidth.receive(request, wire.send, wire.read_data),
    "bandwidth-send": replying(bandwidth.send),
}
