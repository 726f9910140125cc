"""A command, or a shell, inside a running job."""

import shlex
import time

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.formats import layout
from tpi.jobs.client import Job, cluster_of, connected
from tpi.jobs.listen import standing
from tpi.jobs.progress import Reporter
from tpi.node import PROTOCOL
from tpi.node.jobs.records import FINAL, check_job_id
from tpi.remote import session, ssh


def once_running(job: str, worker: int | None, reporter: Reporter) -> tuple[ssh.Route, Job]:
    """Wait for a pending job. Gives the way to it as its owner."""

    def look(route: ssh.Route) -> tuple[ssh.Route, Job]:
        return route, session.retrying(lambda: session.call(route, "info", id=job))["job"]

    cluster, said, began = cluster_of(check_job_id(job)), "", time.monotonic()
    while True:
        route, found = connected(cluster, look)
        if found["status"] in FINAL:
            raise TpiError(f"Job {job} has ended as {found['status']}.")
        if found["status"] != "Pending" and found["workers"]:
            break
        if (waited := time.monotonic() - began) > 2 and (now := standing(found)) != said:
            reporter.note(said := now)
        time.sleep(0.2 if waited < 5 else 2)
    if (worker or 0) >= len(found["workers"]):
        raise BadInput(f"--worker {worker}: job {job} has {text.count(len(found['workers']), 'worker')}, from 0.")
    return route, found


def command_line(
    job: str, command: str | None = None, *, worker: int = 0, terminal: bool = False, reporter: Reporter | None = None
) -> list[str]:
    """What to run here, for a shell command or a shell there."""
    route, _ = once_running(job, worker, reporter or Reporter())
    remote = ["sudo", "-n", "-u", route.acting_as] if route.acting_as else []
    remote += [layout.COMMAND, str(PROTOCOL), "exec", job, str(worker), "terminal" if terminal else "pipes"]
    remote += [] if command is None else [command]
    return route.command(route.cluster.login.name, shlex.join(remote), options=("-t" if terminal else "-T",))
