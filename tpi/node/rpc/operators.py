"""The requests that operators make. The client runs them as root, without which Slurm refuses those that act."""

import json
import subprocess
import time

from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message
from tpi.node import PROTOCOL, slurm
from tpi.node.backup import status as backups
from tpi.node.daemon import stop_requests
from tpi.node.hardware import health
from tpi.node.jobs import records, unsaved_data
from tpi.node.rpc.serving import Handler, replying
from tpi.node.slurm import priorities
from tpi.node.storage import bucket_settings, mount_users, unsent_notes
from tpi.node.system import missed_updates


def _activity(_: Message) -> Message:
    """Everyone's unfinished Slurm jobs. One that has just written its final status gets a moment to leave."""
    for _attempt in range(10):
        if all(job.state == "PENDING" for job in slurm.active()):
            break
        time.sleep(0.2)
    jobs = slurm.active()
    hosts = {nodes: slurm.hosts(nodes) for nodes in {job.nodes for job in jobs} - {""}}
    return {"jobs": [job._asdict() | {"nodes": hosts.get(job.nodes, [])} for job in jobs]}


def node_states() -> Message:
    """Each worker as Slurm sees it."""
    nodes, options = {}, ["--noheader", "--Node", f"--partition={priorities.PLAIN}", "--format=%N|%T|%E"]
    for line in slurm.call("sinfo", *options, timeout=8).splitlines():
        if line.count("|") >= 2:
            name, state, reason = line.split("|", 2)
            nodes[name] = {
                "state": state.rstrip("*~#!%$@^-+"),
                "responding": "*" not in state,
                "asleep": bool({"~", "%"} & set(state)),
                "waking": "#" in state,
                "drained": state.startswith("drain"),
                "reason": None if reason == "none" else reason,
            }
    return {"nodes": nodes, "orders": stop_requests.read(), "closing": layout.CLOSING.exists()}


def _worker_ready(request: Message) -> Message:
    """Asked on a worker. After a quick reboot, the controller has not even noticed that it was gone."""
    if request.get("register"):
        subprocess.run(["systemctl", "try-restart", "slurmd"])
    return {"ready": subprocess.run(["systemctl", "is-active", "--quiet", "slurmd"]).returncode == 0}


def _drain(request: Message) -> Message:
    """Gives the nodes that this drained. One that was drained already keeps its reason, unless `override`."""
    states = node_states()["nodes"]
    # One that its checks have drained could come back at any moment.
    held = [name for name, node in states.items() if node["drained"] and not health.is_ours(node["reason"])]
    fresh = [name for name in request["nodes"] if name in states and name not in held]
    if chosen := (request["nodes"] if request.get("override") else fresh):
        reason = " ".join(request["reason"].replace('"', "'").split())
        slurm.update_nodes(chosen, "State=DRAIN", f"Reason={reason}", timeout=60)
    return {"drained": fresh}


def _resume(request: Message) -> Message:
    """With `reason`, only the nodes that were drained for it. One that has missed an update stays out, for that."""
    states = node_states()["nodes"]
    out = [name for name, node in states.items() if node["drained"] or node["state"] == "down"]
    chosen = [n for n in out if n in request["nodes"] and request.get("reason") in (None, states[n]["reason"])]
    kept = [name for name in missed_updates.nodes(Descriptor.read(layout.DESCRIPTOR)) if name in chosen]
    if kept:
        _drain({"nodes": kept, "reason": missed_updates.REASON, "override": True})
    if resumed := [name for name in chosen if name not in kept]:
        slurm.update_nodes(resumed, "State=RESUME", timeout=60)
    return {"resumed": resumed}


def keep_out_missed(cluster: Descriptor) -> list[str]:
    """Drain the nodes that have missed an update, and give them. Resume those that have caught up."""
    behind = missed_updates.nodes(cluster)
    if behind:
        _drain({"nodes": behind, "reason": missed_updates.REASON})
    _resume({"nodes": {node.name for node in cluster.nodes} - {*behind}, "reason": missed_updates.REASON})
    return behind


def _missed(request: Message) -> Message:
    """Notes why each of `nodes` was not reached. Gives the same of all that have missed this update or an earlier."""
    for node, why in request["nodes"].items():
        missed_updates.add(node, why)
    return {
        "missed": {
            node: missed_updates.note(node).read_text() for node in keep_out_missed(Descriptor.read(layout.DESCRIPTOR))
        }
    }


def allow_scheduling(enabled: bool) -> Message:
    """While it is off, jobs queue and none starts."""
    for partition in slurm.call("sinfo", "--noheader", "--all", "--format=%R").split():
        slurm.call("scontrol", "update", f"PartitionName={partition}", f"State={'UP' if enabled else 'DOWN'}")
    return {}


def cancel_running(slurm_ids: list[str], reason: str | None = None) -> Message:
    """tpi's jobs are canceled as their owners would, so that they checkpoint and save their outputs."""
    for job in slurm.active():
        if job.slurm_id in slurm_ids:
            order = json.dumps({"id": job.name, "grace": records.DEFAULT_GRACE, "reason": reason}) + "\n"
            command = ["runuser", f"--user={job.user}", "--", layout.COMMAND, str(PROTOCOL), "cancel"]
            if '{"job":' not in subprocess.run(command, input=order, capture_output=True, text=True).stdout:
                slurm.call("scancel", job.slurm_id)
    return {}


def _archive(_: Message) -> Message:
    from tpi.node.daemon import archive

    if (cluster := Descriptor.read(layout.DESCRIPTOR)).archive:
        archive.save_for_destroy(cluster)
    return {}


def _await_uploads(_: Message) -> Message:
    unsent_notes.await_uploads(Descriptor.read(layout.DESCRIPTOR))
    return {}


def _note_stop(_: Message) -> Message:
    from tpi.node.daemon import auto_stop

    return {"unsent": auto_stop.note_operators_stop(Descriptor.read(layout.DESCRIPTOR))}


HANDLERS: dict[str, Handler] = {
    "activity": replying(_activity),
    "nodes": replying(lambda _: node_states() | {"backup": backups.summary(Descriptor.read(layout.DESCRIPTOR))}),
    "worker-ready": replying(_worker_ready),
    "drain": replying(_drain),
    "resume": replying(_resume),
    "missed": replying(_missed),
    "scheduling": replying(lambda request: allow_scheduling(request["enabled"])),
    "cancel-running": replying(lambda request: cancel_running(request["slurm_ids"], request.get("reason"))),
    "holdings": replying(unsaved_data.report),
    "archive": replying(_archive),
    "unsent-uploads": replying(unsent_notes.answer),
    "await-uploads": replying(_await_uploads),
    "note-stop": replying(_note_stop),
    "order-stop": replying(stop_requests.stop),
    "permit-teardown": replying(stop_requests.permit_teardown),
    "protect": replying(stop_requests.protect),
    "on-behalf": replying(stop_requests.on_behalf),
    "keyed-mount": replying(bucket_settings.has_a_keyed_mount),
    "replace-keys": replying(bucket_settings.replace_keys),
    "mount-users": replying(lambda request: {"users": mount_users.find(request["mounts"])}),
}
