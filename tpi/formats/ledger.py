"""`cluster/ledger.jsonl`, to which root adds a line as each Slurm job ends."""

from typing import NotRequired, TypedDict


class LedgerEntry(TypedDict):
    """`tpi.node.slurm.ledger` finds lines without parsing them, so the keys are written in this order."""

    format: NotRequired[int]
    slurm_id: str
    name: str  # A job's id, if it is one of tpi's.
    uid: NotRequired[int]
    user: str
    state: str  # Slurm's.
    exit_code: str  # With the signal, as in 3:0.
    submitted: int
    started: int
    ended: int
    nodes: str  # As Slurm lists them.
    share: NotRequired[float | None]  # The part of its nodes that it had.
    shares: NotRequired[dict[str, float]]  # The same by node, if they differ in size.
    team: NotRequired[str]
    label: NotRequired[str]  # As squeue shows a task of an array, or a part of a heterogeneous job: 12_3 or 12+0.
