"""The page of a job of sbatch, srun or salloc, of which tpi has no record."""

from nicegui import ui

from tpi import api, text
from tpi.dashboard import widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.widgets import div
from tpi.formats.job_status import Job, jobs_in
from tpi.jobs import descriptions, plain_jobs
from tpi.node.jobs.records import ERROR, FAILED, FINAL


class PlainJobPage:
    def __init__(self, job: str) -> None:
        self._job = api.Job(job)
        self._feed = Feed(lambda: jobs_in(self._job.info())[0], 2)
        widgets.live(self._feed, self._draw, f"Job {self._job.id} cannot be shown")
        with div("line"):
            self._cancel = ui.button("Cancel job", on_click=self._ask_and_cancel, color="negative")
        self._cancel.set_visibility(False)
        self._problems = div("stack")

    def _draw(self, job: Job) -> None:
        is_own = bool(job["framework"])
        self._feed.every = 30 if job["status"] in FINAL else 2
        self._cancel.set_visibility(is_own and job["status"] not in FINAL)
        with div("line"):
            widgets.heading(job["title"] or job["id"], 1)
            widgets.pill(widgets.status_in_queue(job["status"], job["queue_position"]))
        if job["reason"]:
            kind = "error" if job["status"] in (ERROR, FAILED) else "info"
            widgets.banner(f"{job['status']}: {job['reason']}.", kind)
        widgets.facts(
            {
                "Job": job["id"],
                "Cluster": job["cluster"],
                "User": job["user"],
                "Nodes": text.some(job["workers"], 16),
                "Command": "".join(job["commands"]),
                "Created": descriptions.local_time(job["created"]),
                "Started": descriptions.local_time(job["started"]),
                "Time": descriptions.duration(job) if job["ended"] else None,
            }
        )
        where = f" {plain_jobs.how_to_read(job)}" if is_own else ""
        widgets.note(f"This job came from sbatch, srun or salloc, so tpi has no log, metrics or outputs of it.{where}")

    async def _ask_and_cancel(self) -> None:
        if await widgets.confirmed(f"Cancel {self._job.id}?", "This is what scancel does.", "Cancel job"):
            await widgets.attempt(self._cancel, self._job.cancel, self._problems)
            self._feed.refresh()
