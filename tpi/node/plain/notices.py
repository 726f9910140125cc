"""Telling a plain job that it has to stop, and then ending it or putting it back in the queue.

Any node may `post` a notice on the state volume. The daemon of each of the job's nodes then has it `carry_out` there,
and notes when the job's programs have ended. `finish` waits for those notes, and has Slurm end the job.
"""

import logging
import signal
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.formats.plain_jobs import Notice
from tpi.node import slurm
from tpi.node.plain import control, steps, submitted_options
from tpi.node.plain.control import PlainJob
from tpi.node.system import processes

log = logging.getLogger(__name__)

_GRACE_AFTER_OWN_SIGNAL = 10
_SEEN_WITHIN = 8  # Seconds for all nodes to see a new file, through NFS's cache.
_SCRIPT_HELD = "held"  # A note like the nodes': no step's end can now let the script go on.


class Terms(NamedTuple):
    """How long a job may take to stop, and what becomes of it."""

    grace: float = DEFAULT_GRACE
    longest: float = 300  # For a job whose --signal says how long it needs.
    requeue: bool = True


def _file(slurm_id: str, note: str = "json") -> Path:
    return layout.NOTICES / f"{slurm_id}.{note}"


def read_all() -> Iterator[Notice]:
    for file in layout.NOTICES.glob("*.json"):
        try:
            if notice := parsing.read(Notice, file):
                yield notice
        except parsing.Damaged as error:
            log.warning("A notice is dropped: %s", error)
            file.unlink(missing_ok=True)


def post(slurm_ids: Collection[str], why: str, terms: Terms) -> None:
    """Give notice to those of these jobs that are plain and run. Slurm's labels, such as 12_3, are taken too."""
    running = [job for job in control.jobs() if job.nodes and job.state not in (*slurm.ENDED, "COMPLETING", "PENDING")]
    signals: dict[str, submitted_options.OwnSignal | None] = {}  # The tasks of an array have the same.
    for handle in {job.handle for job in running if job.slurm_id in slurm_ids or job.label in slurm_ids}:
        parts = sorted((job for job in running if job.handle == handle), key=lambda job: int(job.slurm_id))
        if not _file(parts[0].slurm_id).exists():
            if (array := handle.partition("_")[0]) not in signals:
                signals[array] = submitted_options.own_signal(submitted_options.words_of(parts[0]))
            layout.NOTICES.mkdir(mode=0o700, exist_ok=True)
            write_json(_file(parts[0].slurm_id), _notice(parts, why, terms, signals[array]), durable=False)
            log.info("Slurm's job %s has been given notice, since %s.", handle, why)


def _notice(parts: list[PlainJob], why: str, terms: Terms, own: submitted_options.OwnSignal | None) -> Notice:
    job, requeue = parts[0], terms.requeue and parts[0].may_requeue
    return Notice(
        slurm_ids=[part.slurm_id for part in parts],
        restarts=job.restarts,
        nodes=sorted({node for part in parts for node in part.nodes}),
        message=f"Job {job.handle} has to stop, since {why}." + (" It goes back in the queue." if requeue else ""),
        requeue=requeue,
        # A job that is preempted has had its signal from Slurm.
        own_signal=own.number if own and not job.is_preempted else None,
        own_to_script=bool(own and own.to_script),
        own_seconds=min(max(own.lead, terms.grace), terms.longest) if own else 0,
        steps_were_told=job.is_preempted and not own,
        grace=_GRACE_AFTER_OWN_SIGNAL if own else terms.grace,
        at=time.time(),
    )


def _is_overdue(notice: Notice, by: float = 0) -> bool:
    return time.time() > notice["at"] + notice["own_seconds"] + notice["grace"] + _SEEN_WITHIN + by


def wait_until(condition: Callable[[], object], within: float) -> None:
    deadline = time.monotonic() + within
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def is_done_on(notice: Notice, node: str) -> bool:
    return _file(notice["slurm_ids"][0], node).exists()


def carry_out(notice: Notice, node: str) -> None:
    """Signal the job's processes on this node, and wait until the job has been ended."""
    slurm_id = notice["slurm_ids"][0]
    is_batch = _tell(notice, node)
    if notice["own_seconds"]:
        _send_own_signal(notice)
    found = steps.Steps(notice["slurm_ids"])
    shells, programs = found.hold_shells(found.script + ([] if notice["steps_were_told"] else found.tasks))
    try:
        if found.script:
            _note(slurm_id, _SCRIPT_HELD)
        elif is_batch and programs:
            wait_until(_file(slurm_id, _SCRIPT_HELD).exists, _SEEN_WITHIN)
        processes.send(programs, signal.SIGTERM)
        awaited = programs + (found.tasks if notice["steps_were_told"] else [])
        wait_until(lambda: not steps.any_alive(awaited), notice["grace"])
        processes.send(shells, signal.SIGTERM)
        _note(slurm_id, node)
        while _file(slurm_id).exists() and not _is_overdue(notice, by=_SEEN_WITHIN):
            time.sleep(0.2)
    finally:
        processes.send(shells, signal.SIGCONT)


def terminate(slurm_ids: Collection[str], grace: float) -> None:
    """With no notice, give these jobs' programs on this node SIGTERM and time. Their scripts are left stopped."""
    found = steps.Steps(slurm_ids)
    _, programs = found.hold_shells(found.script + found.tasks)
    processes.send(programs, signal.SIGTERM)
    wait_until(lambda: not steps.any_alive(programs), grace)


def _note(slurm_id: str, note: str) -> None:
    try:
        if _file(slurm_id).exists():
            _file(slurm_id, note).touch()
    except OSError as error:
        log.warning("Slurm's job %s is ended only once its time is up: %s", slurm_id, error)


def _tell(notice: Notice, node: str) -> bool:
    """Have one of the job's nodes tell it why. Gives whether it may have a batch script."""
    try:
        job = control.find(notice["slurm_ids"][0])
        if job and node == (job.batch_host if job.is_batch else notice["nodes"][0]):
            control.tell(job, notice["message"])
    except slurm.SlurmError as error:
        log.warning("Slurm's job %s is not told why it has to stop: %s", notice["slurm_ids"][0], error)
        return True
    return bool(job and job.is_batch)


def _send_own_signal(notice: Notice) -> None:
    """Wait until the job has ended or requeued itself, or has had its time."""
    found, (slurm_id, *_) = steps.Steps(notice["slurm_ids"]), notice["slurm_ids"]
    if notice["own_signal"]:
        found.signal_as_slurm(notice["own_signal"], to_script=notice["own_to_script"])
    wait_until(lambda: not _file(slurm_id).exists(), notice["at"] + notice["own_seconds"] - time.time())


def finish(notice: Notice, job: PlainJob | None) -> None:
    """End the job if it is ready or its time is up, and then withdraw the notice. One that succeeded stays ended."""
    if job and job.restarts == notice["restarts"] and job.state != "PENDING":
        runs = job.state not in (*slurm.ENDED, "COMPLETING")
        is_ready = all(is_done_on(notice, node) for node in notice["nodes"]) or job.state == "CONFIGURING"
        if runs and not is_ready and not _is_overdue(notice):
            return
        if notice["requeue"] and (runs or job.has_failed):
            _requeue_or_cancel(job)
        elif runs:
            control.cancel(job)
    slurm_id = notice["slurm_ids"][0]
    for note in ("json", _SCRIPT_HELD, *notice["nodes"]):
        _file(slurm_id, note).unlink(missing_ok=True)


def _requeue_or_cancel(job: PlainJob) -> None:
    try:
        control.requeue(job)
    except slurm.ControllerUnavailable:
        raise
    except slurm.SlurmError as error:
        now = control.find(job.slurm_id)
        if now and now.restarts == job.restarts and now.state == job.state:  # Else it has just requeued itself.
            log.warning("Slurm's job %s is canceled, since it cannot be requeued: %s", job.label, error)
            control.cancel(job)


def finish_all() -> None:
    if posted := list(read_all()):
        jobs = {job.slurm_id: job for job in control.jobs()}
        for notice in posted:
            finish(notice, jobs.get(notice["slurm_ids"][0]))
