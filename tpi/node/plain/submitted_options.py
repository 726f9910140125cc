"""The options of sbatch that Slurm keeps and never shows, read again from a job's script and its command line."""

import logging
import os
import re
import signal
from typing import NamedTuple

from tpi.node import slurm
from tpi.node.plain import control

log = logging.getLogger(__name__)

_DEFAULT_LEAD = 60  # Slurm's.


class OwnSignal(NamedTuple):
    """What --signal asks for."""

    number: int
    to_script: bool
    lead: int  # Seconds before the end.


def words_of(job: control.PlainJob) -> list[str]:
    """The job's options, of which a later one overrides an earlier."""
    script = _ask("scontrol", "write", "batch_script", job.handle, "-") if job.is_batch else ""
    line = _ask("sacct", "--noheader", "--parsable2", "--allocations", "--format=SubmitLine", f"--jobs={job.handle}")
    command = control.paths(job.label).get("Command", "").partition(" ")[0] if line else ""
    return directives(script) + before_the_command(line.partition("\n")[0], command)


def _ask(*command: str) -> str:
    try:
        return slurm.call(*command, timeout=control.TIMEOUT)
    except slurm.SlurmError as error:
        log.warning("A job's options are not all known: %s", error)
        return ""


def directives(script: str) -> list[str]:
    """The words of the #SBATCH lines. Like sbatch, this reads none after the first command."""
    words = []
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            words += line.removeprefix("#SBATCH").partition(" #")[0].split()
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return words


def before_the_command(line: str, command: str) -> list[str]:
    """The words of a command line that are Slurm's. Those after --wrap or the job's `command` are the job's own."""
    words = []
    for word in line.split()[1:]:
        is_command = command and not word.startswith("-") and os.path.basename(word) == os.path.basename(command)
        if is_command or word.startswith("--wrap"):
            break
        words.append(word)
    return words


def value_of(option: str, words: list[str]) -> str | None:
    values = re.findall(rf"(?:^| ){option}[= ](\S+)", " ".join(words))
    return values[-1].strip("\"'") if values else None


def appends(words: list[str], slurm_conf: str) -> bool:
    """Whether a job that is requeued adds to its output."""
    if mode := value_of("--open-mode", words):
        return mode.lower().startswith("a")
    return bool(re.search(r"(?im)^JobFileAppend=(1|yes|true)$", slurm_conf))


def own_signal(words: list[str]) -> OwnSignal | None:
    given = (value_of("--signal", words) or "").upper()
    if not (match := re.fullmatch(r"(?:([BR]+):)?(?:SIG)?([A-Z\d]{1,9})(?:@(\d{1,9}))?", given)):
        return None
    number = int(match[2]) if match[2].isdecimal() else getattr(signal, f"SIG{match[2]}", 0)
    if number not in signal.valid_signals():
        return None
    return OwnSignal(int(number), "B" in (match[1] or ""), int(match[3] or _DEFAULT_LEAD))
