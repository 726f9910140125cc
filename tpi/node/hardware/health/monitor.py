"""The steward's duty on a worker: checking it, draining it while it is bad, and putting it back once it is not."""

import contextlib
import json
import pwd
import re
import select
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

from tpi.files import read_json, write_if_changed, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.node import slurm
from tpi.node.hardware import health, links
from tpi.node.hardware.health import Fault, Report, checks
from tpi.node.jobs import maintenance
from tpi.node.runner import local_disk

EVERY = 5
SURVEY_EVERY = 60  # The driver is slow to ask. A question always has it asked.
PATIENCE = 15  # For a mount or a port to come back, before it counts.
CALM = 10  # Seconds without a fault before the node is put back, doubled for each recent drain.
_LONGEST_CALM = 3600
_PUBLISH_EVERY, _TIDY_EVERY = 60, 120

_TPIS_OWN = "tpi:"  # Starts the reason of a drain for an update or a repair.
_NOTES = layout.HEALTH_NOW / "notes.json"  # They outlive the steward, but not the boot.
_PORTS = layout.STAMPS / "ports.json"


class Keeper:
    def __init__(self, name: str) -> None:
        self._name = name
        self._server: socket.socket | None = None
        self._mounts = checks.Mounts()
        self._surveyor: checks.Surveyor | None = None
        self._survey: checks.Survey = {"gpus": None, "error": None}
        self._kernel: checks.KernelLog | None = None
        self._survey_due = self._publish_due = self._tidy_due = self._bad_at = 0.0
        self._published: Report = {}
        self._may_be_drained = True
        self._notes: dict[str, Any] = {"drained_for": [], "drains": 0, "accepted": {}, "xids": {}, "addresses": {}}
        with contextlib.suppress(ValueError):
            self._notes |= read_json(_NOTES) or {}

    def attend(self, cluster: Descriptor) -> float:
        """Those who ask while a check is under way share the next."""
        node = next((node for node in cluster.nodes if node.name == self._name and node.worker), None)
        if not node:
            return EVERY
        self._server = self._server or self._listen()
        select.select([self._server], [], [], EVERY)
        with contextlib.ExitStack() as stack:
            askers: list[socket.socket] = []
            with contextlib.suppress(BlockingIOError):
                while len(askers) < 100:
                    askers.append(stack.enter_context(self._server.accept()[0]))
            report = self.check(cluster, node, asked=bool(askers))
            for asker in askers:
                with contextlib.suppress(OSError):
                    asker.sendall(json.dumps(report).encode() + b"\n", socket.MSG_DONTWAIT)
        self._publish(report)
        return 0.01

    @staticmethod
    def _listen() -> socket.socket:
        layout.HEALTH_NOW.mkdir(exist_ok=True)
        health.SOCKET.unlink(missing_ok=True)
        server = socket.socket(socket.AF_UNIX)
        server.bind(str(health.SOCKET))
        health.SOCKET.chmod(0o666)
        server.listen()
        server.setblocking(False)
        return server

    def check(self, cluster: Descriptor, node: Node, *, asked: bool) -> Report:
        skipped = cluster.skip_checks
        if self._notes["drained_for"]:
            with contextlib.suppress(slurm.SlurmError):
                if self._drain_reason() is None:
                    self._accept()
        faults = self._of_gpus(cluster, node, asked) if node.gpus else []
        faults += checks.disks(Path("/"), local_disk.FALLBACK, layout.SCRATCH)
        faults += self._of_connections(cluster, skipped)
        # A reset of the GPU starts its counts anew.
        levels = {found.get("key"): found.get("level", 0) for found in faults}
        accepted = self._notes["accepted"]
        if self._survey["gpus"]:
            accepted = self._notes["accepted"] = {key: n for key, n in accepted.items() if n <= levels.get(key, 0)}
        faults = [f for f in faults if f["check"] not in skipped and f.get("level", 1) > accepted.get(f.get("key"), 0)]
        if any(found["check"] == health.DISK for found in faults):
            self._make_room()
        with contextlib.suppress(slurm.SlurmError):  # The next check tries again.
            self._tell_slurm(faults)
        with contextlib.suppress(OSError):
            write_if_changed(_NOTES, json.dumps(self._notes))
            if faults:
                write_if_changed(health.FAULTS, json.dumps(faults))
            else:
                health.FAULTS.unlink(missing_ok=True)
        unread = [health.ECC] * (self._survey["gpus"] is None) + [health.XID] * (self._kernel is None)
        unread = [] if cluster.placeholder_gpus or not node.gpus else unread
        if node.hardware.get("gpu_vendor") == "amd":
            unread = [check for check in unread if check != health.XID]
        return {"format": health.FORMAT, "faults": faults, "unchecked": sorted({*skipped, *unread})}

    def _of_gpus(self, cluster: Descriptor, node: Node, asked: bool) -> list[Fault]:
        if cluster.placeholder_gpus:
            return list(checks.gpus(node.gpus, layout.PLACEHOLDER_DEVICE, self._survey))
        vendor, notes = node.hardware["gpu_vendor"] or "", self._notes
        if not self._surveyor:
            self._surveyor = checks.Surveyor(vendor)
            with contextlib.suppress(OSError):
                self._kernel = checks.KernelLog() if vendor == "nvidia" else None
        if asked or time.monotonic() >= self._survey_due:
            self._survey, self._survey_due = self._surveyor.survey(), time.monotonic() + SURVEY_EVERY
            found_gpus = self._survey["gpus"] or []
            if len(found_gpus) >= node.gpus:
                notes["addresses"] |= {gpu["pci"]: n for n, gpu in enumerate(found_gpus) if gpu["pci"]}
            elif found_gpus or self._survey["error"]:  # The driver may still be loading.
                self._survey_due = 0
        for number, address, code in self._kernel.xids() if self._kernel else ():
            found = checks.xid(number, address, code, notes["addresses"])
            notes["xids"][found["key"]] = found
        return [*checks.gpus(node.gpus, layout.DEVICE, self._survey), *notes["xids"].values()]

    def _of_connections(self, cluster: Descriptor, skipped: list[str]) -> list[Fault]:
        deadline, known = time.monotonic() + PATIENCE, health.current_faults()
        while True:
            faults = [] if health.MOUNTS in skipped else list(self._mounts.check(cluster.mounts))
            if not cluster.placeholder_gpus and health.FABRIC not in skipped:
                down, expected = checks.fabric(self._ports(cluster), links.ports())
                faults += down
                self._expect(cluster, expected)
            if all(found in known for found in faults) or time.monotonic() > deadline:
                return faults
            time.sleep(0.5)

    @staticmethod
    def _ports_file(cluster: Descriptor) -> Path:
        """An ephemeral node may come back on another machine."""
        return layout.HEALTH_NOW / _PORTS.name if cluster.traits.ephemeral_nodes else _PORTS

    def _ports(self, cluster: Descriptor) -> list[str]:
        given_up = self._notes.pop("given_up", ())
        with contextlib.suppress(ValueError):
            return [port for port in read_json(self._ports_file(cluster)) or () if port not in given_up]
        return []

    def _expect(self, cluster: Descriptor, ports: list[str]) -> None:
        with contextlib.suppress(OSError):
            write_if_changed(self._ports_file(cluster), json.dumps(ports))

    def _make_room(self) -> None:
        """What tpi keeps on the disk is otherwise removed by later jobs, and a drained node has none."""

        def tidy() -> None:
            with contextlib.suppress(OSError):
                for uid in {folder.lstat().st_uid for folder in local_disk.local().glob("tpi-*")} - {0}:
                    with contextlib.suppress(KeyError):
                        maintenance.as_user(pwd.getpwuid(uid).pw_name, "tidy")

        if time.monotonic() >= self._tidy_due:
            self._tidy_due = time.monotonic() + _TIDY_EVERY
            threading.Thread(target=tidy, daemon=True).start()

    def _accept(self) -> None:
        """An operator has resumed the node. What is past no longer counts, and nor do the ports that are down."""
        faults, self._notes["drained_for"] = self._notes["drained_for"], []
        self._notes["accepted"] |= {found["key"]: found["level"] for found in faults if "key" in found}
        self._notes["given_up"] = [port for found in faults for port in found.get("ports", ())]

    def _drain_reason(self) -> str | None:
        """None unless the node is drained."""
        shown = slurm.call("scontrol", "show", "node", self._name, "--oneliner", timeout=5)
        if re.search(r" State=\S*POWER(ING|ED)?_DOWN", shown):  # Slurm lifts a drain as it powers a node down.
            return f"{_TPIS_OWN}asleep"
        reason = re.search(r" Reason=(.*?) \[\w", shown)
        return (reason[1] if reason else "") if re.search(r" State=\S*DRAIN", shown) else None

    def _tell_slurm(self, faults: list[Fault]) -> None:
        """Another's drain is left as it is. So is a node that is still starting, and has no slurmd yet."""
        notes = self._notes
        if faults:
            if self._bad_at and time.monotonic() > self._bad_at + 2 * _LONGEST_CALM:
                notes["drains"] = 0
            self._bad_at = time.monotonic()
            reason = self._drain_reason()
            if reason is None and subprocess.run(["systemctl", "is-active", "--quiet", "slurmd"]).returncode:
                return
            wanted = health.REASON + "; ".join(found["message"] for found in faults)[:400]
            if reason is None or (health.is_ours(reason) and reason != wanted):
                slurm.update_nodes([self._name], "State=DRAIN", f"Reason={wanted}", timeout=5)
            notes["drains"] += reason is None
            # When tpi ends a drain of its own, nobody has accepted anything.
            notes["drained_for"], self._may_be_drained = faults * (not (reason or "").startswith(_TPIS_OWN)), True
        elif self._may_be_drained:
            if health.is_ours(self._drain_reason()):
                self._bad_at = self._bad_at or time.monotonic()
                if time.monotonic() < self._bad_at + min(_LONGEST_CALM, CALM << min(9, max(0, notes["drains"] - 1))):
                    return
                slurm.update_nodes([self._name], "State=RESUME", timeout=5)
            notes["drained_for"], self._may_be_drained = [], False

    def _publish(self, report: Report) -> None:
        """For those who look at the whole cluster."""
        if report != self._published or time.monotonic() >= self._publish_due:
            layout.HEALTH.mkdir(exist_ok=True)
            write_json(layout.HEALTH / f"{self._name}.json", report | {"at": time.time()}, durable=False)
            self._published, self._publish_due = report, time.monotonic() + _PUBLISH_EVERY
