"""Picking out of a log all that looks like an error. `first_error` then judges which one ended the job."""

import contextlib
import enum
import re
import signal
from collections import deque
from dataclasses import dataclass, field

from tpi.node.why import log_lines
from tpi.node.why.error_kinds import LOST_CONTACT
from tpi.node.why.log_lines import Line


class Form(enum.Enum):
    TRACEBACK = enum.auto()
    INSTALLER = enum.auto()  # pip, uv, conda or apt could not install.
    NATIVE = enum.auto()  # An exception of C++, a panic, or Python's own last words.
    SIGNAL = enum.auto()  # A shell or a launcher says that a process was killed.
    SHELL = enum.auto()  # A program could not be run.
    MESSAGE = enum.auto()  # Any other line that calls itself an error.
    EXIT = enum.auto()  # torchrun names the rank that exited first.


_ONE_LINERS = {
    Form.INSTALLER: r"ERROR: (?:Could not (?:find a version|open requirements|install|build)|Cannot install|No matching"
    r"|ResolutionImpossible|Invalid requirement|Package '|Failed (?:building|to build)|THESE PACKAGES DO NOT)"
    r"| *(?:error:|\xd7) (?:subprocess-exited|metadata-generation|No solution found|Failed to (?:build|download|fetch)"
    r"|The lockfile)|E: |error +libmamba|(?:PackagesNotFound|\w*Unsatisfiable)Error",
    Form.NATIVE: r" *what\(\): |Fatal Python error: |thread '.*' panicked at |F\d{4} \d\d:",
    Form.SIGNAL: r"(?:.*: line \d+: +\d+ |srun: error: .* tasks? [\d,-]+: |\w+ noticed that .* on signal \d+ \()?"
    r"(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception|Aborted|Killed|Out Of Memory)"
    r"(?:$|\)|  | \(core| [a-z./])|slurmstepd.*oom[-_]kill",
    Form.SHELL: r"\S+: (?:eval: )?(?:line )?\d+: .*(?:not found|No such file or directory|Permission denied"
    r"|syntax error|unbound variable|unexpected EOF|bad interpreter|cannot execute)"
    r"|\S*python[\d.]*: (?:can't open file|No module named)|.*: error while loading shared libraries",
    Form.MESSAGE: r"(?:\S+: )?(?:[Ff]atal )?(?:[Ee]rror|[Ff]atal)(?:\[\w+\])?: |.{0,60}\b(?:ERROR|CRITICAL|FATAL)\b"
    r"|[\w.-]+: .*(?:No such file or directory|Permission denied|No space left on device)|curl: \(\d+\)",
}
_ONE_LINER = re.compile("|".join(f"(?P<{form.name}>{pattern})" for form, pattern in _ONE_LINERS.items()))
_HEADER = re.compile(r"(?:Original | *\+ Exception Group |╭─+ )?Traceback \(most recent call last\)")
_LINK = re.compile(r"During handling of the above|The above exception was the direct|-- Process \d+ terminated with")
_EXCEPTION = re.compile(
    r"(?:(?:[\w<>]+\.)+\w+|\w*(?:Error|Exception|Interrupt|Exit)|(?:[A-Z]+[a-z]+){2,})(?:\(\w+\))?(?::|$)"
)
# A traceback after one of these was printed by a program that had caught it.
_CATCHER = re.compile(
    r"Exception (?:ignored|in thread)|--- Logging error|Error in atexit|.{0,60}\b(?:ERROR|WARNING|WARN|INFO|DEBUG)\b"
)
_VERDICT = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,6})")
_ASSERTION = re.compile(r"[\w./-]+:\d+: [^\n]{0,300}block: \[[\d,]+\], thread: \[[\d,]+\] Assertion .*")
_NCCL_TROUBLE = re.compile(r"NCCL WARN|ProcessGroupNCCL\.cpp")
# What libraries and launchers write as a job goes down, which is no sign that it went on.
_NOISE = re.compile(
    r"(?=.*[-=*]{5})[-=*+ \d]*$|\[?[WEI]\d{3,4} \d\d:|\[[WE] |srun: |slurmstepd|wandb: |tpi: |\[notice\]"
    r"|frame #\d|Exception raised from|terminate called|Terminated|make(?:\[\d+\])?: |\[rank: \d+\] |ERROR conda"
    r"|.*(?:NCCL (?:INFO|WARN)|\[launch\.py:|Warning: |torch\.distributed\.elastic)| +warnings\.warn"
    r"|CUDA kernel errors|For debugging consider|Compile with `TORCH|Search for `cuda|Set the environment variable HY"
    r"|Primary job |a non-zero exit code|(?:mpirun|prterun|mpiexec) detected|the job to be term|terminated\. The first"
    r"| +(?:Process name|Exit code): |ERROR: (?:Ignored the following|pip's dependency resolver)"
)
_FREE_REDRAWS = 2  # A bar is drawn again as its program ends.
_INSTALLER_GAP = 20  # Lines between two errors of one installer.
_FOREWORD = 5
_AFTERWORD = 8  # Lines after an error that may be the rest of its message.


@dataclass
class Report:
    """Something in a log that looks like an error."""

    form: Form
    lines: list[str]
    messages: list[str]  # A traceback has one for each exception of its chain.
    rank: int | None
    is_uncaught: bool = False
    was_caught: bool = False
    is_open: bool = False  # A traceback that has yet to get its exception.
    is_tangled: bool = False  # Several processes wrote it at once.
    foreword: list[str] = field(default_factory=list)  # The last ordinary lines before it.
    afterword: list[str] = field(default_factory=list)
    position: int = 0  # How many ordinary lines the log had before its end.
    followed_by: int = 0  # How many it has after that.


class _Reader:
    def __init__(self) -> None:
        self.reports: list[Report] = []
        self.ordinary = 0
        self._latest: dict[str, Report] = {}  # By writer.
        self._previous: dict[str, str] = {}  # Each writer's last line.
        self._recent = deque[str](maxlen=_FOREWORD)
        self._redraws = 0
        self._assertion: str | None = None
        self._verdict: Report | None = None
        self._summary_rules = 0  # How many of the two rules around torchrun's summary are yet to come.

    def take(self, line: Line) -> None:
        latest = self._latest.get(line.writer)
        if assertion := "] Assertion " in line.text and _ASSERTION.search(line.text):
            self._assertion = self._assertion or assertion[0]
        elif line.is_bar and not line.is_uncaught and not LOST_CONTACT.search(line.text):
            self._redraws += 1
            self.ordinary += self._redraws > _FREE_REDRAWS
        elif not (self._in_summary(line) or self._in_traceback(line, latest) or self._in_one_liner(line, latest)):
            self._on_other(line, latest)
        self._previous[line.writer] = line.text

    def _begin(self, form: Form, line: Line, message: str | None = None) -> Report:
        report = Report(form, [line.text], [message] if message else [], line.rank, line.is_uncaught)
        if form in (Form.SIGNAL, Form.MESSAGE, Form.EXIT):  # These say little by themselves.
            report.foreword = list(self._recent)
        self.reports.append(report)
        self._latest[line.writer], self._redraws, report.position = report, 0, self.ordinary
        return report

    def _extend(self, report: Report, line: Line) -> None:
        report.lines += [*report.afterword, line.text]
        report.afterword, report.position = [], self.ordinary

    def _in_summary(self, line: Line) -> bool:
        """torchrun's summary only repeats its verdict, but has the global rank."""
        if not self._summary_rules or line.is_uncaught:
            return False
        if line.text.startswith("====="):
            self._summary_rules -= 1
        elif self._verdict and (rank := re.match(r" +rank +: (\d{1,6}) ", line.text)):
            self._verdict.rank = int(rank[1])  # The root cause comes last.
        return True

    def _in_traceback(self, line: Line, latest: Report | None) -> bool:
        text, previous = line.text, self._previous.get(line.writer, "")
        current = latest if latest and latest.form is Form.TRACEBACK else None
        if current and not current.is_uncaught and self.ordinary - current.position > _AFTERWORD:
            current = None
        if _HEADER.match(text):
            if current and (current.is_open or text.startswith("Original") or _LINK.match(previous)):
                current.is_tangled |= current.is_open
                self._extend(current, line)
            else:
                current = self._begin(Form.TRACEBACK, line)
                current.was_caught = bool(_CATCHER.match(previous)) and not _NOISE.match(previous)
            current.is_open = True
        elif current and (_LINK.match(text) or (current.is_open and text.startswith((" ", "│", "╰")))):
            self._extend(current, line)
        elif current and current.is_open and _EXCEPTION.match(text):
            self._close(current, line)
        elif text.startswith('  File "') and not (latest and latest.form is Form.NATIVE):
            if current and self.ordinary == current.position:  # Ray's remote part, or the rest of another process's.
                self._extend(current, line)
            else:  # A SyntaxError has no header.
                current = self._begin(Form.TRACEBACK, line)
            current.is_open = True
        else:
            return False
        return True

    def _close(self, traceback: Report, line: Line) -> None:
        self._extend(traceback, line)
        traceback.is_tangled |= line.text in traceback.messages
        traceback.messages.append(line.text)
        traceback.is_open = False
        if "ChildFailedError" in line.text:
            self._summary_rules = 2
        if self._assertion and "device-side assert" in line.text:
            traceback.lines.insert(0, self._assertion)

    def _in_one_liner(self, line: Line, latest: Report | None) -> bool:
        text = line.text
        if verdict := "exitcode" in text and _VERDICT.search(text):
            self._on_verdict(line, int(verdict[1]), int(verdict[2]))
            return True
        if line.is_uncaught:
            return False
        match = _ONE_LINER.match(text)
        form = Form[match.lastgroup] if match and match.lastgroup else None
        if form in (None, Form.MESSAGE) and _NCCL_TROUBLE.search(text) and LOST_CONTACT.search(text):
            form = Form.MESSAGE
        elif form is None or (form is Form.MESSAGE and _NOISE.match(text)):
            return False
        is_installing = latest and latest.form is Form.INSTALLER and self.ordinary - latest.position <= _INSTALLER_GAP
        if latest and is_installing and (form is Form.INSTALLER or text.startswith((" ", "ERROR: ", "error: "))):
            self._extend(latest, line)
        else:
            self._begin(form, line, text.strip())
        return True

    def _on_verdict(self, line: Line, code: int, local_rank: int) -> None:
        how = f"exited with code {code}"
        with contextlib.suppress(ValueError):  # It is no signal.
            how = f"was killed by {signal.Signals(-code).name}"
        self._verdict = self._begin(Form.SIGNAL if code < 0 else Form.EXIT, line, f"A process {how}")
        self._verdict.rank = local_rank

    def _on_other(self, line: Line, latest: Report | None) -> None:
        is_adjacent = latest is not None and self.ordinary == latest.position
        if latest and is_adjacent and latest.form in (Form.INSTALLER, Form.NATIVE) and _is_detail(line.text):
            self._extend(latest, line)
        elif not _NOISE.match(line.text):
            self.ordinary += not line.is_uncaught
            self._recent.append(line.text)
            if latest and len(latest.afterword) < (_INSTALLER_GAP if latest.form is Form.INSTALLER else _AFTERWORD):
                latest.afterword.append(line.text)


def _is_detail(text: str) -> bool:
    return text.startswith((" ", "Current thread", "Thread 0x", "Extension modules", "note: ", "hint: "))


def read(data: bytes) -> list[Report]:
    """In the order in which they begin."""
    reader = _Reader()
    for line in log_lines.read(data):
        reader.take(line)
    for report in reader.reports:
        report.followed_by = reader.ordinary - report.position
        if report.is_open and report.afterword and _HEADER.match(report.lines[0]):  # Its exception has an odd name.
            report.messages.append(report.afterword[0])
            report.followed_by -= not report.is_uncaught
    return [report for report in reader.reports if report.messages]
