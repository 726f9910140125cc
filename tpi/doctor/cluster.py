"""The checks of a cluster, made as the person who asks."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tpi import __version__, text
from tpi.clusters import overview, status
from tpi.doctor.findings import FAILED, OK, WARNING, Finding
from tpi.errors import MAKE_ROOM, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.jobs import client
from tpi.jobs.descriptions import local_time
from tpi.node.backup import status as backups
from tpi.node.hardware import health
from tpi.node.jobs import events
from tpi.remote import keys, session, ssh

_MOST_SKEW = 60  # munge refuses a message that is five minutes old.
_LEAST_FREE = 0.05

Reply = dict[str, Any]
Ports = dict[str, list[Reply]]  # For each node, its active RDMA ports.

_RESET = "`tpi cluster reboot {node}` resets the GPU. If the fault comes back, `tpi cluster replace {node}`."
REMEDIES = {
    health.GPUS: "Run `tpi cluster reboot {node}`. If that does not mend it, `tpi cluster replace {node}`.",
    health.XID: _RESET,
    health.ECC: _RESET,
    health.FABRIC: "See to its cable, its switch and the subnet manager. `tpi cluster resume {node}` does without it.",
    health.MOUNTS: "See that its server runs. `tpi ssh {node} -- sudo systemctl restart 'tpi-mount-*'` mounts it anew.",
    health.DISK: "If it is full, see `tpi ssh {node} -- du -xhd2 /var/tmp /tmp /var/lib/tpi-scratch/`. "
    "If it is broken, `tpi cluster replace {node}`.",
}


def examine(cluster: Descriptor) -> tuple[list[Finding], Ports | None]:
    """Also gives the workers that are on and have no job, if the cluster answered."""
    try:
        route = client.route_to(cluster)
        began, seen = time.time(), overview.of(cluster)
    except TpiError as error:
        return [_unanswered(cluster, error)], None
    findings = [Finding(cluster.id, "login", OK, f"{cluster.login.name} answers, and knows you as {route.user}.")]
    findings += _of_the_whole(cluster, seen, max(began - seen["time"], seen["time"] - time.time()))
    with ThreadPoolExecutor(8) as pool:
        examined = list(pool.map(lambda node: _of_worker(cluster, node), seen["nodes"]))
    idle: Ports = {}
    for node, (its, ports) in zip(seen["nodes"], examined, strict=True):
        findings += its
        if ports is not None and not node["cpus_in_use"]:
            idle[node["name"]] = ports
    return findings, idle


def _unanswered(cluster: Descriptor, error: TpiError) -> Finding:
    if isinstance(error, overview.Stopped):
        return Finding(cluster.id, "login", WARNING, "It is stopped.", keys.who_can_start(cluster))
    message, _, remedy = str(error).partition(". ")
    return Finding(
        cluster.id, "login", FAILED, events.sentence(message), remedy or f"See `tpi cluster info {cluster.id}`."
    )


def _of_the_whole(cluster: Descriptor, seen: Reply, skew: float) -> Iterator[Finding]:
    name, login = cluster.id, cluster.login.name
    if seen["tpi_version"] != __version__:
        message = f"It has tpi {seen['tpi_version']}, and this machine {__version__}."
        yield Finding(name, "version", WARNING, message, "Install the same, or have an operator run `pulumi up`.")
    if skew > _MOST_SKEW:
        message = f"Its clock and this machine's are {text.duration(skew)} apart."
        yield Finding(name, "clock", WARNING, message, "Turn on NTP on the one that is wrong.")
    if seen["slurm_error"]:
        remedy = f"`tpi ssh {login} -- sudo systemctl restart slurmctld`. Its log is in /var/log/slurm."
        yield Finding(name, "slurm", FAILED, seen["slurm_error"], remedy)
    else:
        waiting = sum(job["status"] == "Pending" for job in seen["queue"])
        yield Finding(name, "slurm", OK, f"Slurm answers: {len(seen['queue']) - waiting} running, {waiting} waiting.")
    size, free = seen["state_volume"]["size"], seen["state_volume"]["free"]
    room = f"The disk of homes and jobs has {text.size(free)} free, of {text.size(size)}."
    if free < min(size * _LEAST_FREE, 20 << 30):
        yield Finding(name, "disk", FAILED if free < 1 << 20 else WARNING, room, MAKE_ROOM.partition(". ")[2])
    else:
        yield Finding(name, "disk", OK, room)
    if seen.get("backup"):
        yield _of_backups(name, seen["backup"])
    if cluster.has_webhook:
        again = "Correct `webhook` or its variable, and run `pulumi up --refresh`."
        if not seen["webhook"]:
            yield Finding(name, "webhook", WARNING, "It has not been given its webhook's address.", again)
        elif error := seen["webhook"]["error"]:
            yield Finding(name, "webhook", WARNING, f"Its webhook took no message: {error}.", again)
        else:
            yield Finding(name, "webhook", OK, "Its webhook has refused no message.")


def _of_backups(name: str, shown: Reply) -> Finding:
    last = f"The last backup is from {local_time(shown['last'])}." if shown["last"] else "It has no backup yet."
    if trouble := backups.trouble(shown):
        remedy = f"`tpi cluster backup {name}` tries now, and says what fails."
        return Finding(name, "backup", FAILED, f"Its backup {trouble}. {last}", remedy)
    return Finding(name, "backup", OK, last)


def _of_worker(cluster: Descriptor, node: Reply) -> tuple[list[Finding], list[Reply] | None]:
    name, state = node["name"], node["slurm"] or {}
    if state.get("asleep") or state.get("waking"):
        return [
            Finding(name, "health", OK, "It is asleep, and is checked before its next job."),
            *_drain(name, state),
        ], None
    try:
        began, reply = time.time(), session.call(client.route_to(cluster), "check", on=name)
    except TpiError as error:
        remedy = f"`tpi cluster start {cluster.id}` if it is off, and else `tpi cluster reboot {name} --force`."
        message = str(error).partition(" See whether")[0]
        return [
            Finding(name, "login", FAILED, message, keys.WHERE_FROM if isinstance(error, ssh.Refused) else remedy)
        ], None
    findings, report = [], reply["health"]
    if state and status.has_failed(state):
        remedy = f"`tpi ssh {name} -- sudo systemctl restart slurmd`, or `tpi cluster reboot {name}`."
        findings.append(
            Finding(name, "slurm", FAILED, f"Slurm has lost it: {state['reason'] or state['state']}.", remedy)
        )
    if (skew := max(began - reply["time"], reply["time"] - time.time())) > _MOST_SKEW:
        message = f"Its clock is {text.duration(skew)} from this machine's. At five minutes, Slurm refuses a node."
        findings.append(Finding(name, "clock", WARNING, message, "Turn on NTP on the one that is wrong."))
    if not report:
        remedy = f"`tpi ssh {name} -- sudo systemctl restart tpi-steward`."
        return [
            *findings,
            Finding(name, "health", FAILED, "Its steward, which checks it, does not answer.", remedy),
        ], None
    for fault in report["faults"]:
        message = fault["message"] + "." if fault["message"][0] == "/" else events.sentence(fault["message"])
        findings.append(Finding(name, fault["check"], FAILED, message, REMEDIES[fault["check"]].format(node=name)))
    if not report["faults"]:
        unchecked = f" Not checked: {', '.join(report['unchecked'])}." * bool(report["unchecked"])
        findings.append(Finding(name, "health", OK, f"It passes its checks.{unchecked}"))
    if not report["faults"] or not health.is_ours(state.get("reason")):
        findings += _drain(name, state)
    return findings, reply["ports"]


def _drain(name: str, state: Reply) -> Iterator[Finding]:
    if state.get("drained"):
        soon = "It returns by itself once it stays well, or now with " * health.is_ours(state["reason"])
        yield Finding(
            name, "drained", WARNING, f"It takes no jobs: {state['reason']}.", f"{soon}`tpi cluster resume {name}`."
        )
