"""Priorities as Slurm's partitions, and a job's place in the queue."""

from tpi.node.slurm import Queued

PRIORITIES = range(1, 7)
DEFAULT_PRIORITY = 3
PLAIN = "main"  # Where srun and sbatch put a job unless told otherwise. Its jobs are never preempted.

# Backfill keeps nodes for a waiting job only if they come free within its window, of at most 30 days. Past jobs
# with no end, small ones of any priority would go first for ever. So those get a lease, which root renews daily.
WINDOW, LEASE = 30 * 24 * 60, 28 * 24 * 60  # Minutes.
OPEN_ENDED = "tpi:open-ended"  # Their comment.

_MINUTES_TO_SAVE = 15
# A job that waits for one of these holds up no other.
_REASONS_OUTSIDE_THE_QUEUE = ("JobHeld", "Dependency", "Licenses", "BeginTime")


def partition(priority: int, preemptible: bool) -> str:
    return f"p{priority}" if preemptible or priority == PRIORITIES[-1] else f"p{priority}-keep"


PARTITIONS = {partition(number, can): (number, can) for number in PRIORITIES for can in (True, False)}


def priority_of(name: str) -> int:
    return PARTITIONS[name][0] if name in PARTITIONS else DEFAULT_PRIORITY


def time_options(time_limit: int | None) -> list[str]:
    """The options of sbatch for a job's time limit, or for its lease if it has none."""
    return [f"--time={minutes(time_limit)}"] if time_limit else [f"--time={LEASE}", f"--comment={OPEN_ENDED}"]


def minutes(time_limit: int) -> int:
    """Slurm's limit for a job. The runner stops it on time, and then needs a while to save its outputs."""
    return -(-time_limit // 60) + _MINUTES_TO_SAVE


def places(queue: list[Queued]) -> dict[str, int]:
    """The place in the queue, from 1 and by Slurm's id, of each of the jobs that wait for nothing but their turn."""
    waiting = [job for job in queue if job.state == "PENDING" and not job.reason.startswith(_REASONS_OUTSIDE_THE_QUEUE)]
    waiting.sort(key=lambda job: (-priority_of(job.partition), -job.precedence, job.submitted))
    return {job.slurm_id: place for place, job in enumerate(waiting, 1)}
