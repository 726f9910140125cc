"""Plain jobs, which are those of sbatch, srun and salloc: their ids in tpi, the requests about them, and notices."""

import re
from typing import NamedTuple, TypedDict

from tpi.formats.job_verbs import CancelReply, JobReply, JobRequest
from tpi.formats.wire import Verb

PREFIX = "slurm-"
# Slurm writes a task of an array as 12_3, its waiting tasks as 12_[4-9], and a part of a heterogeneous job as 12+0.
_ID = re.compile(rf"(?:{PREFIX})?(\d{{1,10}}(?:_\d{{1,10}}|_\[[\d,:.%-]{{1,200}}\]|\+\d{{1,3}})?)(?:@([\w-]+))?", re.A)


class PlainId(NamedTuple):
    label: str  # As squeue shows it.
    cluster: str | None = None  # Each cluster has its own numbers.

    @property
    def id(self) -> str:
        return PREFIX + self.label


def without_throttle(label: str) -> str:
    """squeue shows 12_[4-9%2] for an array of which two tasks may run at once, and no command takes that."""
    return re.sub(r"%\d*", "", label)


def parse_id(text: str) -> PlainId | None:
    """What slurm-12, slurm-12@dev or just 12 names. None for any other id."""
    return PlainId(without_throttle(match[1]), match[2]) if (match := _ID.fullmatch(text)) else None


def is_plain(job_id: str) -> bool:
    return job_id.startswith(PREFIX)


INFO = Verb("plain-info", JobRequest, JobReply)
CANCEL = Verb("plain-cancel", JobRequest, CancelReply)


class Notice(TypedDict):
    """`cluster/notices/ID.json`: a running job has to stop. Its nodes' daemons signal it, and then it is ended."""

    slurm_ids: list[str]  # Several for a heterogeneous job, whose leader is the first.
    restarts: int  # Tells this run of the job from the next.
    nodes: list[str]
    message: str
    requeue: bool
    own_signal: int | None  # That of its --signal, which comes first.
    own_to_script: bool  # It goes to the batch script, and not to the steps.
    own_seconds: float
    steps_were_told: bool  # Slurm has sent them SIGTERM itself.
    grace: float  # Seconds after SIGTERM.
    at: float
