"""The steward's loop. One duty that fails keeps no other from being done."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable

from tpi.errors import TpiError
from tpi.files import locked, write_json
from tpi.formats import job_verbs, layout, wire
from tpi.formats.descriptor import Descriptor
from tpi.node.daemon import activity, power_control, rates
from tpi.node.hardware.health.monitor import Keeper
from tpi.node.jobs import maintenance
from tpi.node.metering import charges, uptime
from tpi.node.storage import bucket_settings, unsent_notes
from tpi.node.system import missed_updates
from tpi.node.system.firewall import tables

TICK = 1

Duty = Callable[[Descriptor], float | None]  # Gives the seconds until it is due again, if more than a tick.


def main(node: str) -> None:
    steward = _Node(node, Descriptor.read(layout.DESCRIPTOR))
    duties: list[Duty] = [steward.measure, steward.obey, steward.catch_up, steward.sense]
    duties += [Keeper(node, lambda user: maintenance.ask_as(user, job_verbs.TIDY, wire.Empty())).attend]
    duties += [lambda _: unsent_notes.write(node), tables.keep, bucket_settings.Watch().attend]
    if steward.is_login:
        from tpi.node.daemon.auto_stop import Login

        duties += Login(steward.booted).duties()
    for duty in duties:
        threading.Thread(target=_repeat, args=(duty, steward), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while True:
            with contextlib.suppress(OSError, TpiError):
                steward.reload()
            time.sleep(TICK)
    finally:
        with contextlib.suppress(OSError):
            unsent_notes.write(node)
        steward.measure(steward.cluster, on=False)


def _repeat(duty: Duty, steward: "_Node") -> None:
    said = None
    while True:
        pause: float | None = 5
        try:
            pause, said = duty(steward.cluster), None
        except Exception as error:
            message = str(error) if isinstance(error, TpiError | OSError) else traceback.format_exc()
            if message != said:
                power_control.log(said := message)
        time.sleep(pause or TICK)


class _Node:
    def __init__(self, name: str, cluster: Descriptor) -> None:
        self.name, self.cluster, self._version = name, cluster, 0
        self.is_login = cluster.login.name == name
        self._activity, self.booted = activity.Activity(), activity.booted()
        # A machine that the team has may have been on for months before it joined.
        joined = time.time() if cluster.traits.borrowed_machines and not uptime.spans(0).get(name) else 0
        self._meter, self._metering = uptime.Meter(name, max(self.booted, joined)), threading.Lock()
        self._gpus_busy: dict[int, float] = {}
        self._started, self._stopping = time.time(), False
        power_control.has_booted(name)

    def reload(self) -> None:
        if (version := layout.DESCRIPTOR.stat().st_mtime_ns) != self._version:
            self.cluster, self._version = Descriptor.read(layout.DESCRIPTOR), version

    def measure(self, cluster: Descriptor, *, on: bool = True) -> None:
        worker = any(node.worker for node in cluster.nodes if node.name == self.name) or not self.is_login
        prepaid = (worker and charges.is_prepaid(cluster.charges)) if cluster.charges else None
        with self._metering:
            if not self._stopping:
                self._stopping = not on
                self._meter.note(rates.price_of(cluster, worker), on=on, prepaid=prepaid)

    def obey(self, cluster: Descriptor) -> None:
        if (
            not self.is_login
            and not cluster.spending.get("unstoppable")
            and power_control.is_to_halt(self.name, cluster.login.name, self.booted, self._started)
        ):
            power_control.halt(cluster)

    def catch_up(self, _: Descriptor) -> float | None:
        """Run what an update has left for a worker that was asleep, or that it could not reach."""
        is_behind = layout.HOLD.exists() or missed_updates.note(self.name).exists()
        if is_behind and (script := layout.CATCH_UP / self.name).exists():
            with locked(layout.CATCH_UP_LOCK):
                if script.exists():
                    if subprocess.run(["sh", script], stdin=subprocess.DEVNULL).returncode:
                        return 20
                    script.unlink()
        return None

    def sense(self, cluster: Descriptor) -> float | None:
        """Tell the login node."""
        spending, now = cluster.spending, time.time()
        if not (limits := list(filter(None, (spending.get("idle_stop"), spending.get("gpu_idle_limit"))))):
            return None
        gpus = activity.busy_gpus() if spending.get("gpu_idle_limit") else None
        self._gpus_busy = {n: now if busy else self._gpus_busy.get(n, now) for n, busy in enumerate(gpus or ())}
        layout.SENSED.mkdir(parents=True, exist_ok=True)
        sensed = {"at": now, "active": self._activity.look(), "gpus_busy": list(self._gpus_busy.values())}
        write_json(layout.SENSED / self.name, sensed, durable=False)
        return float(min(5, max(1, min(limits) / 20)))
