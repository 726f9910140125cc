"""Jobs, as people read them."""

from collections import Counter
from typing import Any

from tpi import text
from tpi.cli import terminal
from tpi.jobs.descriptions import amount, duration, local_time, resources, values, written

Job = dict[str, Any]


def teardown(job: Job) -> str:
    return f"'{job['cluster']}' stops once nobody has a job left on it, and an operator's next command destroys it."


def queued(job: Job) -> str:
    what = f"Queued {len(job['jobs'])} jobs" if "jobs" in job else "Queued"
    sent = f"Sent {amount(job['upload'])}. " * (not job["rerun_of"])
    holds = f"\nIt has no commands, so it holds these until it is canceled. See `tpi job exec {job['id']}`."
    return (
        f"{sent}{what} on '{job['cluster']}' for {resources(job)}.{holds * job['holds']}"
        + f"\n{teardown(job)}" * bool(job["teardown"])
    )


def _attempt(attempt: Job) -> str:
    where = f" on {text.some(attempt['nodes'], 3)}" if attempt["nodes"] else ""
    took = f" after {duration(attempt)}" if attempt["started"] and attempt["ended"] else ""
    return f"{attempt['attempt']}: {attempt['status']}{where}{took}" + f": {attempt['reason']}" * bool(
        attempt["reason"]
    )


def show_list(jobs: list[Job]) -> None:
    def title(job: Job) -> str:
        shown: str = job["title"] or "".join(job["commands"][-1:])
        return " ".join(filter(None, [shown if len(shown) <= 50 else shown[:49] + "…", values(job)]))

    rows = (
        (
            j["id"],
            j["status"] + f" #{j['queue_position']}" * bool(j["queue_position"]),
            j["exit_code"],
            j["cluster"],
            j["user"],
            local_time(j["created"]),
            duration(j),
            title(j),
        )
        for j in jobs
    )
    terminal.show_table(("ID", "STATUS", "EXIT", "CLUSTER", "USER", "CREATED", "TIME", "TITLE"), rows)


def show(job: Job) -> None:
    if "jobs" in job:
        terminal.show_fields({"Sweep": job["id"], "Status": job["status"], "Jobs": job["reason"]})
        show_list(job["jobs"])
        return
    terminal.show_fields(
        {
            "Job": job["id"],
            "Title": job["title"],
            "Tags": ", ".join(job["tags"]),
            "Status": job["status"],
            "Because": job["reason"],
            "In the queue": job["queue_position"] and f"number {job['queue_position']}",
            "Exit code": job["exit_code"],
            "Cluster": job["cluster"],
            "Nodes" if len(job["workers"]) > 1 else "Node": text.some(job["workers"], 16),
            "User": job["user"],
            "Resources": resources(job),
            "Framework": job["framework"],
            "Image": " ".join(filter(None, [job["image"], job["image_digest"]])),
            "Ports": ", ".join(map(str, job["ports"])),
            "Restarts": job["restarts"] or None,
            "Priority": job["priority"],
            "Time limit": job["time_limit"] and text.duration(job["time_limit"]),
            "After": ", ".join(job["after"]),
            "Sweep": job["sweep"] and f"{job['sweep']['id']} {values(job)}",
            "Rerun of": job["rerun_of"],
            "Restored": (origin := job.get("restored")) and f"from backup {origin['backup']} of '{origin['cluster']}'",
            "Created": local_time(job["created"]),
            "Started": local_time(job["started"]),
            "Ended": local_time(job["ended"]),
            "Time": duration(job),
            "Cost": text.dollars(job["cost"]) if "cost" in job else None,
            "Commands": job["commands"],
            "Attempts": list(map(_attempt, job["attempts"])) if len(job["attempts"]) > 1 else None,
            "Outputs": job["outputs"] and amount(job["outputs"]),
            "Not saved": job.get("written") and written(job["written"]),
            "Warnings": job["warnings"],
        }
    )


def say_outcome(job: Job) -> None:
    if "jobs" in job:
        for failed in [each for each in job["jobs"] if each["status"] in ("Error", "Failed")][:10]:
            terminal.say(f"Job {failed['id']} ({values(failed)}): {failed['status']}: {failed['reason']}.")
        warnings = Counter(warning for each in job["jobs"] for warning in each["warnings"])
        for warning, jobs in warnings.most_common(10):
            terminal.complain("warning", "yellow", f"In {text.count(jobs, 'job')}: {warning}")
        terminal.say(f"Sweep {job['id']}: {job['reason']}.")
        if wrote := next((each for each in job["jobs"] if each.get("written")), None):
            _say_written(f"Its job {wrote['id']}", wrote["written"], job["id"])
        return
    for warning in job["warnings"]:
        terminal.complain("warning", "yellow", warning)
    terminal.say(f"Job {job['id']}: {job['status']}" + (f": {job['reason']}." if job["reason"] else "."))
    if job["outputs"] and job["outputs"]["files"]:
        terminal.say(f"Saved {amount(job['outputs'])}: `tpi job pull {job['id']}`.")
    if job.get("written"):
        _say_written("It", job["written"], job["id"])


def _say_written(who: str, summary: dict[str, Any], job: str) -> None:
    terminal.say(f"{who} wrote, and did not save, {written(summary)}. `tpi job pull {job} --all` fetches all it wrote.")
