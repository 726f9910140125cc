"""Jobs as `tpi job info --json` shows them."""

from typing import Any

from tpi import text
from tpi.errors import NotFound
from tpi.files import DAMAGED
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.jobs import archive_status, attempt_state
from tpi.node.jobs.attempt_state import Verdict
from tpi.node.jobs.job_state import Standing, examine, read_table
from tpi.node.jobs.records import CANCELED, COMPLETED, FAILED, FINAL, PENDING, RUNNING, Record
from tpi.text import timestamp

_OF_THE_SPEC = ("title", "framework")
_LISTS_OF_THE_SPEC = ("tags", "commands", "ports", "after")
_OF_THE_PLAN = ("priority", "time_limit", "image")
_OF_THE_JOB = ("cluster", "resources", "upload", "sweep", "rerun_of", "teardown", "restored")
_OF_THE_RUNNER = ("failed_command", "failed_worker", "image_digest")

# The fields of a job that only its record can fill.
UNKNOWN_JOB: dict[str, Any] = {
    **dict.fromkeys(("reason", "cause", "exit_code", "nodes", "restarts", "outputs", "written")),
    **dict.fromkeys(_OF_THE_SPEC + _OF_THE_PLAN + _OF_THE_JOB + _OF_THE_RUNNER),
    **{key: [] for key in (*_LISTS_OF_THE_SPEC, "warnings", "workers", "attempts")},
    "placeholder_gpus": False,
}


def describe(records: list[Record], *, ask_slurm: bool = True) -> list[dict[str, Any]]:
    jobs = []
    for found in examine(records, ask_slurm=ask_slurm):
        try:
            jobs.append(summary(found))
        except NotFound:  # Deleted meanwhile.
            if len(records) == 1:
                raise
    return jobs


def _overall(found: Standing, spec: dict[str, Any]) -> Verdict:
    verdict, record = found.verdict(), found.record
    if spec and attempt_state.is_retried(spec, found.attempt.number, verdict):
        if record.cancel_request.exists():
            return Verdict(CANCELED)
        return Verdict(PENDING, f"about to run again, since {verdict.reason}")
    if found.is_being_stopped:
        return Verdict(RUNNING, f"stopping, since {verdict.reason}")
    if verdict.reason == "held" and (awaited := (read_table(record.marker) or {}).get("after")):
        return Verdict(PENDING, f"waiting for {text.some(awaited)} to complete")
    return verdict


def _once_archived(record: Record, verdict: Verdict, being_saved: bool) -> Verdict:
    """A job whose cluster goes with it is complete only when the archive has it."""
    note = archive_status.note(record.user, record.id)
    if note and note["error"]:
        where = "They have been saved since" if note["archive"] or being_saved else "They are on the cluster's disk"
        return Verdict(FAILED, f"its outputs could not be saved to the archive: {note['error']}. {where}", "archive")
    if note or being_saved or not Descriptor.read(layout.DESCRIPTOR).archive:
        return verdict
    return Verdict(RUNNING, "saving to the archive")


def summary(found: Standing, *, being_saved: bool = False) -> dict[str, Any]:
    record = found.record
    try:
        job = record.job()
        verdict = _overall(found, job["spec"])
        if job.get("teardown") and verdict.status == COMPLETED:
            verdict = _once_archived(record, verdict, being_saved)
        return _summary(found, job, verdict)
    except DAMAGED:  # One damaged record must not hide the others, and must be possible to delete.
        return _summary(found, {}, found.verdict()._replace(reason=f"its record is damaged: {record.job_file}"))


def _summary(found: Standing, job: dict[str, Any], verdict: Verdict) -> dict[str, Any]:
    record, state, last = found.record, found.evidence.state, found.as_attempt()
    spec, plan, attempts = job.get("spec", {}), job.get("plan", {}), [*found.earlier, last]
    saved = dict(state.get("outputs") or {})
    return {
        "id": record.id,
        **verdict._asdict(),
        "user": record.user,
        **{key: job.get(key) for key in _OF_THE_JOB},
        **{key: spec.get(key) for key in _OF_THE_SPEC},
        **{key: spec.get(key, []) for key in _LISTS_OF_THE_SPEC},
        **{key: plan.get(key) for key in _OF_THE_PLAN},
        **{key: state.get(key) for key in _OF_THE_RUNNER},
        "written": saved.pop("written", None),
        "outputs": saved or None,
        "exit_code": last["exit_code"] if verdict.status == last["status"] else None,
        "placeholder_gpus": job.get("placeholder_gpus", False),
        "nodes": len(last["nodes"]) or plan.get("nodes", [None])[0],
        "node": next(iter(last["nodes"]), None),
        "workers": last["nodes"],
        "restarts": state.get("restarts", 0),
        "slurm_id": last["slurm_id"],
        "queue_position": found.place if verdict.status == PENDING else None,
        "created": timestamp(job.get("created")),
        "started": next(filter(None, (attempt["started"] for attempt in attempts)), None),
        "ended": last["ended"] if verdict.status in FINAL else None,
        "attempts": attempts,
        "warnings": state.get("warnings", []),
    }
