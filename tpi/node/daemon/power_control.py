"""Switching nodes off and on from the login node, and leaving word of why the cluster stopped.

A container cannot reach its engine. So on `local` a worker halts itself when it finds its name in one folder, and a
process on the host starts those that are named in another. On `aws` the first of these is the fallback. A pod that
halts is started again, so on `kubernetes` there is none.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from typing import Any

from tpi.errors import TpiError
from tpi.files import write_atomic
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.metering import uptime
from tpi.node.providers.aws import ec2, spot_requests
from tpi.node.providers.aws.spot_workers import SpotWorkers
from tpi.node.providers.kubernetes import scaling

WAKE_WITHIN = {"local": 120, "aws": 1800, "kubernetes": 900}  # Slurm's ResumeTimeout.
_OFF, _ON = layout.POWER / "off", layout.POWER / "on"
_STOPPED = layout.POWER / "stopped"  # From when the cluster stops itself until its login node is back.
_ALONE_FOR = 300  # Time for a login node to boot, and for a worker to upload what it had left.
_LONGEST_WORDS = 255  # Of a tag's value.


def log(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def _ask(nodes: Sequence[str], on: bool) -> None:
    for folder in (_OFF, _ON):
        folder.mkdir(parents=True, exist_ok=True)
    for node in nodes:
        ((_OFF if on else _ON) / node).unlink(missing_ok=True)
        ((_ON if on else _OFF) / node).touch()


def off(cluster: Descriptor, nodes: Sequence[str]) -> None:
    if cluster.provider == "kubernetes":
        scaling.scale(cluster, nodes, 0)
        return
    if cluster.provider == "aws":
        try:
            ec2.stop(cluster.uuid, nodes)
            return
        except TpiError as error:
            log(f"{error}. The nodes will halt themselves instead.")
    if cluster.login.name in nodes:
        halt(cluster)
    else:
        _ask(nodes, on=False)


def keep_off(cluster: Descriptor, keep: Collection[str]) -> None:
    """For workers that have been told to stop with the whole cluster. Those in `keep` must not lose their disks."""
    if cluster.provider != "aws":
        return
    try:
        if released := spot_requests.release(SpotWorkers(cluster.uuid), cluster.login.name, keep):
            log(f"EC2 had interrupted {', '.join(released)}, and would have started them again. They are terminated.")
    except TpiError as error:
        log(f"{error}. A worker that EC2 starts again will halt itself.")


def on(cluster: Descriptor, nodes: Sequence[str]) -> None:
    if cluster.provider == "kubernetes":
        scaling.scale(cluster, nodes, 1)
        return
    if cluster.provider != "aws":
        _ask(nodes, on=True)
        return
    deadline = time.monotonic() + WAKE_WITHIN["aws"] - 600  # The rest is for booting.
    while time.monotonic() < deadline and not layout.CLOSING.exists():
        try:
            if ec2.start(cluster.uuid, nodes):
                return
        except TpiError as error:  # Most often, EC2 has no capacity yet.
            log(error)
        time.sleep(15)


def for_slurm(state: str, nodes: str) -> None:
    """Slurm's SuspendProgram and ResumeProgram."""
    cluster = Descriptor.read(layout.DESCRIPTOR)
    workers = {node.name for node in cluster.nodes[1:]}
    (on if state == "on" else off)(cluster, [node for node in slurm.hosts(nodes) if node in workers])


def halt(cluster: Descriptor) -> None:
    if cluster.provider != "kubernetes":
        subprocess.run(["systemctl", "poweroff", "--no-block"], check=True)


def has_booted(node: str) -> None:
    for folder in (_OFF, _ON):
        (folder / node).unlink(missing_ok=True)


def is_to_halt(node: str, login: str, booted: float, started: float) -> bool:
    """Also if it has come up in a cluster that is stopped, as a spot instance may. `started` is its steward's start."""
    if (_OFF / node).exists():
        return True
    if time.time() < started + _ALONE_FOR:
        return False
    if _STOPPED.exists():
        return True
    if not uptime.is_off_since(login, booted):  # A login node that fails later takes no job with it.
        return False
    try:
        slurm.call("sinfo", "--noheader")
    except slurm.SlurmError:
        return True
    return False


def tell_wakes() -> None:
    """For the process on the host: prints the nodes that are wanted, until they have booted or it has gone."""
    told: tuple[list[str], float] = ([], 0)
    while True:
        wanted = sorted(os.listdir(_ON)) if _ON.exists() else []
        if set(wanted) - set(told[0]) or time.monotonic() > told[1] + 3:
            print(*wanted, flush=True)
            told = (wanted, time.monotonic())
        time.sleep(0.2)


def leave_words(cluster: Descriptor, words: dict[str, Any]) -> None:
    """Where an operator can read them while every node is off."""
    try:
        write_atomic(layout.LAST_WORDS, _fitted(words))
        _STOPPED.parent.mkdir(exist_ok=True)
        _STOPPED.touch()
    except OSError as error:  # Without the first of these, the words would never be taken back.
        words = words | {"kept": words["kept"] or f"a disk failed: {error.strerror}"}
    _publish(cluster, _fitted(words))


def _publish(cluster: Descriptor, words: str) -> None:
    if cluster.provider == "aws":
        ec2.tag(cluster.uuid, cluster.login.name, words)
    elif cluster.provider == "kubernetes":
        scaling.leave_words(cluster, words)


def _fitted(words: dict[str, Any]) -> str:
    while len(text := json.dumps(words, separators=(",", ":"))) > _LONGEST_WORDS:
        words = words | {"kept": words["kept"][:-4] + "..."}
    return text


def take_back_words(cluster: Descriptor) -> None:
    if layout.LAST_WORDS.exists() or _STOPPED.exists():
        if cluster.provider == "kubernetes":  # A pod's own file has gone with the last pod, so this goes last.
            _publish(cluster, "")
        _STOPPED.unlink(missing_ok=True)
        if cluster.provider == "aws":
            _publish(cluster, "")
        layout.LAST_WORDS.unlink(missing_ok=True)
