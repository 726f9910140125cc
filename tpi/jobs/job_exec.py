"""A command, or a shell, inside a running job."""

import shlex
import time

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.formats import job_verbs, layout
from tpi.formats.job_status import Job, jobs_in
from tpi.formats.job_verbs import InfoRequest
from tpi.jobs.client import cluster_of, on_cluster
from tpi.jobs.descriptions import status_line
from tpi.jobs.progress import Reporter
from tpi.node import PROTOCOL
from tpi.node.jobs.records import FINAL, check_job_id
from tpi.remote import session, ssh


def once_running(job: str, worker: int | None, reporter: Reporter) -> tuple[ssh.Route, Job]:
    """Wait for a pending job. Gives the way to it as its owner."""

    def look(route: ssh.Route) -> tuple[ssh.Route, Job]:
        return route, jobs_in(session.retrying(lambda: session.ask(route, job_verbs.INFO, InfoRequest(id=job)))["job"])[
            0
        ]

    cluster, shown, began = cluster_of(check_job_id(job)), "", time.monotonic()
    while True:
        route, found = on_cluster(cluster, look)
        if found["status"] in FINAL:
            raise TpiError(f"Job {job} has ended as {found['status']}.")
        if found["status"] != "Pending" and found["workers"]:
            break
        waited = time.monotonic() - began
        if waited > 2 and status_line(found) != shown:
            shown = status_line(found)
            reporter.note(shown)
        time.sleep(0.2 if waited < 5 else 2)
    if (worker or 0) >= len(found["workers"]):
        raise BadInput(f"--worker {worker}: job {job} has {text.count(len(found['workers']), 'worker')}, from 0.")
    return route, found


def command_line(
    job: str, command: str | None = None, *, worker: int = 0, terminal: bool = False, reporter: Reporter | None = None
) -> list[str]:
    """The command to run here, which runs a shell command in the job or, with none, opens a shell."""
    route, _ = once_running(job, worker, reporter or Reporter())
    remote = ["sudo", "-n", "-u", route.acting_as] if route.acting_as else []
    remote += [layout.COMMAND, str(PROTOCOL), "exec", job, str(worker), "terminal" if terminal else "pipes"]
    if command is not None:
        remote.append(command)
    return route.command(route.cluster.login.name, shlex.join(remote), options=("-t" if terminal else "-T",))
