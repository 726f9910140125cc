"""Finding the error that ended an attempt, among those that were caught and those that only echo it.

Logs have no times. But a process dies only once, and writes little after what killed it. So the error that counts is
the last of a process, and is not about losing contact with another.
"""

import enum
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tpi import text
from tpi.formats.job_record import AttemptSummary
from tpi.formats.why import LogError
from tpi.node.why import error_kinds, log_lines, log_reports
from tpi.node.why.error_kinds import CONTACT, INSTALL, LOST_CONTACT, NONE
from tpi.node.why.log_reports import Form, Report

MOST_LINES, LAST_LINES = 60, 15
# Bytes: of the end of one log, and of all logs' ends, unless that leaves each too little.
_TAIL, _ALL_TAILS, _LEAST_TAIL = 1 << 20, 1 << 23, 1 << 15
# Before those ends, so many bytes in all are searched for this mark, which is far quicker than reading their lines.
_SEARCHED, _UNCAUGHT = 1 << 30, b"]: Traceback (most recent call last):"
_MOST_WINDOWS, _AROUND = 32, 1 << 16

_STOPPED = re.compile(r"ChildFailedError|SignalException|KeyboardInterrupt|SIGTERM|SIGINT|SystemExit: 143")
_OF_A_CHILD = re.compile(r"CalledProcessError|ProcessRaisedException")
_FRAME = re.compile(r' *File "(.+)", line (\d+)')
_NOT_OWN = re.compile(r"-packages/|/lib/python\d|^<frozen")
_WORKING_FOLDER = re.compile(r"/var/lib/tpi/jobs/[^/\s]+/j-\w+/work(?:-\d+)?/")
_SCRIPT = re.compile(r"^/\S*/tpi-j-\S+: (?:eval: )?line \d+: +(?:\d+ )?")  # The runner's, whose lines mean nothing.
# How many ordinary lines may follow an error that ended the job.
_SLACK = {Form.TRACEBACK: 8, Form.INSTALLER: 20, Form.NATIVE: 20, Form.SIGNAL: 8, Form.SHELL: 2, Form.MESSAGE: 2}
_LONG_AFTER = 200  # Other ranks may go on for so many.


class Weight(enum.IntEnum):
    """How surely something is what ended the job."""

    NOTHING = 0
    OF_A_CHILD = 1  # It says only that a child process failed.
    ECHO = 2
    EXIT = 3  # A rank exited, and gave no reason.
    EARLIER = 4  # Much was written after it.
    MESSAGE = 5
    LAST = 6
    UNCAUGHT = 7


class Candidate(NamedTuple):
    weight: Weight
    worker: int
    report: Report


def tail_size(logs: int) -> int:
    """How many bytes to read of the end of each of so many logs."""
    return max(_LEAST_TAIL, min(_TAIL, _ALL_TAILS // max(logs, 1)))


def tail(log: Path, size: int) -> bytes:
    try:
        with log.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)
    except FileNotFoundError:  # Its worker did not get as far.
        return b""


def buried(logs: dict[int, Path]) -> Iterator[tuple[int, bytes]]:
    """Pieces of these logs around uncaught exceptions, after which other ranks wrote more than a tail."""
    left = _MOST_WINDOWS
    for worker, log in logs.items():
        try:
            file = log.open("rb", buffering=0)
        except FileNotFoundError:
            continue
        with file:
            end = os.fstat(file.fileno()).st_size - tail_size(len(logs)) + len(_UNCAUGHT)
            floor = max(0, end - _SEARCHED // len(logs))
            while left and end - len(_UNCAUGHT) > floor:
                start = max(floor, end - _TAIL)
                if (at := os.pread(file.fileno(), end - start, start).rfind(_UNCAUGHT)) >= 0:
                    left, start = left - 1, max(0, start + at - _AROUND)
                    yield worker, os.pread(file.fileno(), 2 * _AROUND, start)
                end = start + len(_UNCAUGHT) - 1


def _is_echo(report: Report) -> bool:
    """The first exception of a chain tells. NCCL has its details on the lines below."""
    return bool(LOST_CONTACT.search(" ".join([report.messages[0], *report.afterword[:3] * report.is_uncaught])))


def _weigh(report: Report, reports: list[Report], exit_code: int | None) -> Weight:
    form, after = report.form, report.followed_by
    if _STOPPED.search(report.messages[0]):
        return Weight.NOTHING
    if _is_echo(report):
        return Weight.ECHO if report.is_uncaught or after <= _LONG_AFTER else Weight.NOTHING
    if report.is_uncaught:
        return Weight.UNCAUGHT
    if form is Form.EXIT:
        return Weight.NOTHING if _has_echoed(report.rank, reports) else Weight.EXIT
    if form is Form.SIGNAL and re.search("SIGABRT|Aborted", report.messages[0]) and _has_explained(report, reports):
        return Weight.NOTHING
    if form is Form.TRACEBACK:
        if after and (report.was_caught or exit_code not in (1, None)):  # Python's own exit code is 1.
            return Weight.NOTHING
        if _OF_A_CHILD.search(report.messages[-1]):
            return Weight.OF_A_CHILD
        if report.was_caught:
            return Weight.MESSAGE
        if _SLACK[form] < after <= _LONG_AFTER:
            return Weight.EARLIER
    if after > _SLACK[form]:
        return Weight.NOTHING
    return Weight.MESSAGE if form is Form.MESSAGE else Weight.LAST


def _has_echoed(rank: int | None, reports: list[Report]) -> bool:
    return any(report.rank in (rank, None) and _is_echo(report) for report in reports)


def _has_explained(abort: Report, reports: list[Report]) -> bool:
    """Whether the process said why it aborted."""
    return any(each.form is Form.NATIVE or (each.rank == abort.rank and _is_echo(each)) for each in reports)


def _candidates(worker: int, data: bytes, exit_code: int | None) -> list[Candidate]:
    """Those of one log, the best first."""
    reports = log_reports.read(data)
    # Only the end can tell of an abort or an exit, and this keeps a log that is all errors from taking quadratic time.
    recent = reports[-_LONG_AFTER:]
    reports = [report for report in reports[:-_LONG_AFTER] if report.is_uncaught] + recent
    if any(report.form is Form.SIGNAL and not _STOPPED.search(report.messages[0]) for report in recent):
        exit_code = -1  # A launcher has made its own of that.
    found = [Candidate(_weigh(report, recent, exit_code), worker, report) for report in reports]
    # Of different ranks the first error counts, and of one process the last.
    in_order = [each for each in found if each.report.is_uncaught or each.weight is Weight.ECHO]
    in_order += [each for each in reversed(found) if not each.report.is_uncaught and each.weight is not Weight.ECHO]
    return sorted((each for each in in_order if each.weight), key=lambda each: (-each.weight, _is_notice(each, found)))


def _is_notice(candidate: Candidate, found: list[Candidate]) -> bool:
    """Whether it only tells of a crash for which the process itself has left a stack."""
    is_signal = candidate.report.form is Form.SIGNAL
    return is_signal and any(each.report.form is Form.NATIVE and each.weight for each in found[-_LONG_AFTER:])


def find(
    attempt: AttemptSummary,
    tails: Iterable[tuple[int, bytes]],
    blamed: int | None = None,
    further_back: Iterable[tuple[int, bytes]] = (),
) -> LogError | None:
    """The error in the ends of these workers' logs. `blamed` is the worker that failed first, if that is known."""
    found, last_lines = list[Candidate](), dict[int, list[str]]()
    for worker, data in tails:
        found += _candidates(worker, data, attempt["exit_code"] if blamed in (None, worker) else None)
        if data and (worker == blamed or not last_lines):
            last_lines = {worker: log_lines.last(data[-_LEAST_TAIL:], LAST_LINES)}
    if all(each.weight < Weight.UNCAUGHT for each in found):
        for worker, data in further_back:
            found += [each for each in _candidates(worker, data, None) if each.weight is Weight.UNCAUGHT]
    # A worker that was stopped may have been cut off just after an error that it had caught.
    if any(each.worker == blamed and each.weight >= Weight.MESSAGE for each in found):
        is_own = [each.worker == blamed or each.weight not in (Weight.LAST, Weight.MESSAGE) for each in found]
        best = _best([each for each, counts in zip(found, is_own, strict=True) if counts], blamed)
    elif found:
        best = _best(found, blamed)
    else:
        return next((_error(attempt, worker, NONE, lines) for worker, lines in last_lines.items()), None)
    return _described(best, found, attempt)


def _best(found: list[Candidate], blamed: int | None) -> Candidate:
    return max(found, key=lambda each: (each.weight, each.worker == blamed))


def _error(attempt: AttemptSummary, worker: int, kind: str, lines: list[str]) -> LogError:
    return {
        "kind": kind,
        "message": None,
        "lines": [_tidied(line) for line in lines],
        "certain": False,
        "attempt": attempt["attempt"],
        "worker": worker,
        "node": attempt["nodes"][worker] if worker < len(attempt["nodes"]) else None,
        "rank": None,
        "source": None,
        "same": 0,
        "echoes": 0,
    }


def _described(best: Candidate, found: list[Candidate], attempt: AttemptSummary) -> LogError:
    report, message = best.report, _message(best.report)
    lines = [*report.foreword, *report.lines, *report.afterword]
    lines = log_lines.shown(list(dict.fromkeys(lines)) if report.is_tangled else lines, MOST_LINES)
    if best.weight is Weight.ECHO:
        kind = CONTACT
    elif report.form is Form.INSTALLER and error_kinds.kind_of("\n".join(lines)) != "disk":
        kind = INSTALL
    else:
        kind = error_kinds.kind_of(
            "\n".join([message, *report.afterword] if len(report.messages) < 2 else _all(report))
        )
    alike = {(each.worker, each.report.rank) for each in found if gist(_message(each.report)) == gist(message)}
    echoes = {(each.worker, each.report.rank) for each in found if each.weight is Weight.ECHO}
    # One that has no rank is a launcher's, or a second message of a process that has.
    echoes -= {(worker, None) for worker, rank in echoes if rank is not None}
    is_last = not report.followed_by or report.form is Form.INSTALLER
    return {
        **_error(attempt, best.worker, kind, lines),
        "message": message,
        "certain": report.is_uncaught or is_last or best.weight is Weight.ECHO,
        "rank": report.rank,
        "source": _source(report),
        "same": len(alike) - 1,
        "echoes": len(echoes - {(best.worker, report.rank)}),
    }


def _all(report: Report) -> list[str]:
    """The messages that tell a chain's kind. What a program was handling may be as harmless as a missing module."""
    return [each for each in report.messages[:-1] if re.search("memory|signal|space", each)] + report.messages[-1:]


def _message(report: Report) -> str:
    """Of a chain, the last exception, unless that came of cleaning up after the first."""
    own = [each for each in report.messages if not LOST_CONTACT.search(each) and not _STOPPED.search(each)]
    message = (own if own and not _is_echo(report) else report.messages)[-1]
    if report.is_tangled:
        message = re.sub(r"(: |.{8,200}?)\1+", r"\1", message)
    if message.endswith(":") and report.afterword:
        message += f" {report.afterword[0].strip()}"
    return text.printable(_tidied(message).removeprefix("what():").strip())


def _tidied(line: str) -> str:
    return _SCRIPT.sub("", _WORKING_FOLDER.sub("", line))


def _source(report: Report) -> str | None:
    frames = [frame for line in report.lines if (frame := _FRAME.match(line)) and not _NOT_OWN.search(frame[1])]
    if not frames:
        return None
    innermost = frames[0] if report.form is Form.NATIVE else frames[-1]
    return text.printable(_tidied(f"{innermost[1]}:{innermost[2]}"))


def gist(message: str) -> str:
    """What two messages have in common if they differ only in sizes, ranks, ids and addresses."""
    return re.sub(r"j-\w{12}|0x[0-9a-f]+|\d[\d.,]*(?: ?[KMGT]i?B)?", "N", message)[:120]
