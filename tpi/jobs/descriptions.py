"""Parts of a job in words, for the terminal and the dashboard."""

from datetime import UTC, datetime

from tpi import text
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.job_files import OutputsSummary, Written
from tpi.formats.job_record import AttemptSummary, Upload
from tpi.formats.job_status import Job, JobOrSweep, QueuedJob


def local_time(moment: str | None) -> str | None:
    return moment and datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def duration(job: Job | AttemptSummary) -> str | None:
    if not job["started"] or (not job["ended"] and job["status"] not in ("Running", "Canceling")):
        return None
    end = datetime.fromisoformat(job["ended"]) if job["ended"] else datetime.now(UTC)
    minutes, seconds = divmod(max(0, round((end - datetime.fromisoformat(job["started"])).total_seconds())), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def amount(files: Upload | Written | OutputsSummary) -> str:
    """A number of files, with their size."""
    return f"{text.count(files['files'], 'file')} ({text.size(files['size'])})"


def written(summary: Written) -> str:
    """What a job wrote and did not save."""
    more = summary["files"] - len(summary["largest"])
    return f"{amount(summary)}: {', '.join(summary['largest'])}" + (f" and {more:,} more" if more else "")


def resources(job: Job | QueuedJob) -> str | None:
    if not (taken := job["resources"]):
        return None
    gpus = text.count(taken["gpus"], "placeholder GPU" if job["placeholder_gpus"] and taken["gpus"] else "GPU")
    each = f"{gpus}, {text.count(taken['cpus'], 'CPU')}, {text.size(taken['memory_mb'] << 20)}"
    if (group := job.get("group")) not in (None, FIRST_GROUP):
        each += f", in group '{group}'"
    least = most = job["nodes"] or 1
    if "node_range" in job:
        least, most = job["node_range"]
    if most == 1:
        return each
    count = f"{least} to {most}" if most > least else str(least)
    return f"{count} nodes, each with {each}"


def commit(job: Job) -> str | None:
    """The commit that a job was pushed from, and how its files stood to that."""
    if not (origin := job.get("origin")) or not (git := origin["git"]):
        return None
    where = (git["commit"] or "none yet")[:12] + (f" on {git['branch']}" if git["branch"] else "")
    states = {False: "clean", True: "dirty", None: "not checked for changes"}
    return f"{where}, {states[git['dirty']]}"


def values(job: Job) -> str:
    """The variables that a job has in its sweep."""
    return " ".join(f"{name}={value}" for name, value in job["sweep"]["values"].items()) if job["sweep"] else ""


def status_line(job: JobOrSweep) -> str:
    """The status, with the place in the queue and the reason."""
    line = job["status"]
    if "jobs" not in job and job["queue_position"]:
        line += f", number {job['queue_position']} in the queue"
    return f"{line}: {job['reason']}." if job["reason"] else f"{line}."
