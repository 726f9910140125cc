"""The requests that show what a job is doing: its events, its workers and their metrics."""

from tpi.formats import job_verbs, layout, scalars
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import EventsReply, JobRequest, MetricsReply, MetricsRequest, WorkersReply
from tpi.node.jobs import events, status, workers
from tpi.node.jobs.records import Record
from tpi.node.jobs.scalars import reading
from tpi.node.rpc import serving
from tpi.node.rpc.jobs import owners_only


def _find(request: JobRequest) -> tuple[Job, Record]:
    record = Record.find(request["id"])
    return status.describe([record])[0], record


def _events(request: JobRequest) -> EventsReply:
    job, record = _find(request)
    return {"job": job, "events": events.timeline(job, record)}


def _workers(request: JobRequest) -> WorkersReply:
    job, record = _find(request)
    return {"job": job, "workers": workers.describe(job, record, Descriptor.read(layout.DESCRIPTOR))}


def _metrics(request: MetricsRequest) -> MetricsReply:
    job, record = _find(request)
    reply = workers.history(job, record, request)
    return {**reply, **reading.of(job, record, points=request.get("points"))} if request.get("scalars") else reply


HANDLERS = owners_only(
    serving.answer(job_verbs.EVENTS, _events),
    serving.answer(job_verbs.WORKERS, _workers),
    serving.answer(job_verbs.METRICS, _metrics),
    serving.answer(scalars.SUMMARIES, reading.summaries),
)
