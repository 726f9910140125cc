"""Where a job's time went, and what its metrics show of that."""

import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from tpi import text
from tpi.formats.job_status import Job
from tpi.formats.why import Finding, Phase
from tpi.node.jobs import events
from tpi.node.jobs.records import FINAL
from tpi.node.why import readings
from tpi.node.why.evidence import Evidence, brief, finding, last_begun
from tpi.node.why.readings import Use, moment

QUEUE, EARLIER, STARTING = "in the queue", "in earlier attempts", "starting"

_ENOUGH = 30  # Seconds of samples, below which they show only a program's start.
_SILENT = 600  # Seconds.
_IDLE, _UNUSED, _APART = 50, 2, 25  # Percent of the time that a GPU is busy.
_SATURATED = 0.85  # Of the job's cores.
_HEAVY_TRAFFIC = 50 << 20  # Bytes a second.
_HOT = 87  # Degrees, about where data center GPUs lower their clocks.
_SLOWER, _NOTICEABLE = 1.25, 5  # A factor, and seconds.
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba|micromamba|apt|apt-get|poetry) .*\b(?:install|create)\b|\buv sync\b")


class _Span(NamedTuple):
    name: str
    start: float
    end: float
    is_command: bool = False

    @property
    def seconds(self) -> float:
        return max(0, self.end - self.start)


def _spans(evidence: Evidence) -> list[_Span]:
    """The last command's includes the saving of outputs."""
    job, last = evidence.job, last_begun(evidence.job)
    if not last or not last["started"] or not job["created"] or not job["started"]:
        return []
    marks = [(QUEUE, moment(job["created"]), False)]
    if last["started"] != job["started"]:
        marks.append((EARLIER, moment(job["started"]), False))
    marks.append((STARTING, moment(last["started"]), False))
    for event in evidence.events:
        if event["kind"] == events.COMMAND and event["attempt"] == last["attempt"] and event["time"]:
            marks.append((event["message"].partition(": ")[2], moment(event["time"]), True))
    ends = [*(start for _, start, _ in marks[1:]), moment(last["ended"]) if last["ended"] else evidence.now]
    return [_Span(name, start, end, is_command) for (name, start, is_command), end in zip(marks, ends, strict=True)]


def phases(evidence: Evidence, good: Evidence | None) -> list[Phase]:
    before = {span.name: round(span.seconds, 1) for span in _spans(good)} if good else {}
    return [
        Phase(name=span.name, is_command=span.is_command, seconds=round(span.seconds, 1), before=before.get(span.name))
        for span in _spans(evidence)
    ]


def has_installs_left(evidence: Evidence) -> bool:
    """Whether a command that installs has not begun, or is still at work."""
    begun = sum(span.is_command for span in _spans(evidence))
    done = begun if evidence.job["status"] in FINAL else max(0, begun - 1)
    return any(map(_INSTALL.search, evidence.job["commands"][done:]))


def label(phase: Phase) -> str:
    return f"in `{brief(phase['name'])}`" if phase["is_command"] else phase["name"]


def answer(job: Job, found: list[Phase]) -> str:
    """The phase that has grown the most since the last good run, or else the longest."""
    total = text.duration(sum(phase["seconds"] for phase in found))
    took = f"It took {total}" if job["status"] in FINAL else f"It has taken {total} so far"
    growth = [
        (phase["seconds"] - before, before, phase)
        for phase in found
        if (before := phase["before"]) is not None and phase["seconds"] > max(before * _SLOWER, before + _NOTICEABLE)
    ]
    if growth:
        _, before, phase = max(growth, key=lambda each: each[0])
        spent = f"{text.duration(phase['seconds'])} {label(phase)}"
        return f"{took}: {spent}, where the last good run spent {text.duration(before)}."
    longest = max(found, key=lambda phase: phase["seconds"])
    return f"{took}, of which {text.duration(longest['seconds'])} {label(longest)}."


def _main_use(evidence: Evidence) -> list[Use]:
    """During the command that runs now, or else the longest. An install leaves the GPUs idle, which is no news."""
    commands = [span for span in _spans(evidence) if span.is_command]
    if evidence.job["status"] not in FINAL:
        commands = commands[-1:]
    main = max((span for span in commands if not _INSTALL.search(span.name)), key=lambda s: s.seconds, default=None)
    uses = readings.between(evidence.workers, main.start, main.end) if main else []
    return [use for use in uses if use.seconds >= _ENOUGH]


def findings(evidence: Evidence, good: Evidence | None) -> Iterator[Finding]:
    job, uses = evidence.job, _main_use(evidence)
    yield from _silence(evidence)
    yield from _waste(job, _spans(evidence))
    if not uses or not job["resources"]:
        return
    yield from _network(job, uses)
    yield from _straggler(uses, job["resources"]["cpus"])
    yield from _idleness(uses, job["resources"]["cpus"], _main_use(good) if good else [])
    hottest = max(uses, key=lambda use: use.hottest or 0)
    if hottest.hottest and hottest.hottest >= _HOT:
        said = f"A GPU of {hottest.name} reached {hottest.hottest:.0f} °C, at which it may slow itself."
        yield finding("hot", said, f"Have an operator check the cooling of {hottest.node}.")
    if (peak := readings.memory_peak(job, uses)) and peak[0] >= readings.NEARLY_FULL:
        yield finding("memory", peak[1], "That leaves little for caching files. Ask for more `memory`.")


def notes(evidence: Evidence) -> Iterator[str]:
    """Why the metrics say less than they could."""
    uses, job = _main_use(evidence), evidence.job
    if not uses:
        yield f"Its metrics say nothing, since they cover less than {_ENOUGH} s of its main command."
    elif job["resources"] and job["resources"]["gpus"] and not any(use.gpus for use in uses):
        yield "Its GPUs " + ("are placeholders, and have" if job["placeholder_gpus"] else "have") + " no readings."


def _silence(evidence: Evidence) -> Iterator[Finding]:
    job, since = evidence.job, evidence.last_output
    if since is None or evidence.now - since < _SILENT or not job["commands"] or job["framework"] == "deployment":
        return
    said = f"Its log has been silent for {text.duration(evidence.now - since)}"
    uses = [use for use in readings.between(evidence.workers, since) if use.cores is not None]
    if uses and all((use.cores or 0) < 0.05 and (use.gpu or 0) < _UNUSED for use in uses):
        said += ", and its processes idle"
    yield finding("silent", f"{said}.", f"`tpi job exec {job['id']}` opens a shell in it, to see what it waits for.")


def _waste(job: Job, spans: list[_Span]) -> Iterator[Finding]:
    """What took a third of the time or more, and is not the job's own work."""
    least = max(_ENOUGH, sum(span.seconds for span in spans) / 3)
    installing = sum(span.seconds for span in spans if span.is_command and _INSTALL.search(span.name))
    if installing >= least:
        advice = "Later jobs on its nodes reuse that until a requirement has a new release, so pin their versions."
        yield finding("installs", f"Commands that install took {text.duration(installing)}.", advice)
    if not spans or spans[0].seconds < least:
        return
    if job["after"] or job.get("inputs") or job.get("resumes"):
        yield finding("queue", f"It waited {text.duration(spans[0].seconds)} for other jobs, their files or its turn.")
    else:
        advice = "A job with a `time_limit`, or with fewer `gpus`, fits into more gaps of the queue."
        yield finding("queue", f"It waited {text.duration(spans[0].seconds)} for its turn.", advice)


def _network(job: Job, uses: list[Use]) -> Iterator[Finding]:
    rates = [use.network for use in uses if use.network and use.fabric is not None and use.fabric < use.network / 100]
    if len(rates) == len(uses) > 1 and min(rates) >= _HEAVY_TRAFFIC:
        yield finding(
            "ethernet",
            f"Its nodes each sent and received {text.size(min(rates))}/s or more over Ethernet, with the fabric idle.",
            f"`tpi job rerun {job['id']} --env NCCL_DEBUG=INFO` logs why NCCL does not use the fabric.",
        )


def _straggler(uses: list[Use], cpus: int) -> Iterator[Finding]:
    """A GPU that waits for another rank counts as busy, so the slow worker's are the least busy."""
    if len(uses) < 2:
        return
    if all(use.gpus for use in uses):
        odd, *rest = sorted(uses, key=lambda use: use.gpu or 0)
        own, usual = odd.gpu or 0, statistics.median(use.gpu or 0 for use in rest)
        said = f"The GPUs of {odd.name} were busy {own:.0f}% of the time, and the others' {usual:.0f}%."
        stands_out = (rest[0].gpu or 0) - own >= _APART
    else:
        *rest, odd = sorted(uses, key=lambda use: use.cores or 0)
        own, most = odd.cores or 0, rest[-1].cores or 0
        said = f"The cores of {odd.name} were saturated, while no other used more than {most:.1f} of its {cpus}."
        stands_out = own >= _SATURATED * cpus and most <= own / 2
    if stands_out:
        yield finding("straggler", said, f"If its ranks work in step, they wait for {odd.name}. See what it does more.")


def _idleness(uses: list[Use], cpus: int, before: list[Use]) -> Iterator[Finding]:
    cores = statistics.fmean(use.cores or 0 for use in uses)
    used = f"{cores:.1f} of its {text.count(cpus, 'core')}" + (" on each node" if len(uses) > 1 else "")
    is_saturated, gpus = cores >= _SATURATED * cpus, [percent for use in uses for percent in use.gpus.values()]
    if not gpus:
        if is_saturated:
            yield finding("cores", f"It kept {used} busy.", "Ask for more `cpus`, if it can use them.")
        elif all(use.cores is not None for use in uses):
            yield finding("use", f"It used {used}.")
        return
    busy = statistics.fmean(gpus)
    said = f"Its GPUs were busy {busy:.0f}% of the time"
    if earlier := [percent for use in before for percent in use.gpus.values()]:
        said += f" ({statistics.fmean(earlier):.0f}% in the last good run)"
    if (unused := sum(percent < _UNUSED for percent in gpus)) and max(gpus) >= _APART:
        advice = "Start a process for each GPU, as torchrun does, or ask for fewer `gpus`."
        yield finding("unused_gpus", f"It left {unused} of its {len(gpus)} GPUs unused.", advice)
    elif max(gpus) < _UNUSED:
        yield finding("idle_gpus", f"{said}, and it used {used}.", "Check that the model and its data are on the GPU.")
    elif busy < _IDLE and is_saturated:
        advice = "The GPUs wait for the cores. Ask for more `cpus`, or prepare the data beforehand."
        yield finding("starved_gpus", f"{said}, while it kept {used} busy.", advice)
    elif busy < _IDLE:
        advice = "The GPUs wait for something. Try more data loader workers, a larger batch, or data in $TPI_SCRATCH."
        yield finding("idle_gpus", f"{said}, and it used only {used}.", advice)
    else:
        yield finding("use", f"{said}, and it used {used}.")
