"""Reading jobs from the database, as root.

sacct would have slurmdbd hold them all in memory at once, which a small login node cannot spare. The columns that are
read here are the same in every version of Slurm that tpi supports.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from tpi.node import slurm
from tpi.node.accounting import NAME, mariadb
from tpi.node.system import people

_CPU, _MEMORY, _NODES = "1", "2", "4"  # Slurm's fixed ids of resources.
_TPI_JOB = "^j-[0-9a-z]{12}$"


class Size(NamedTuple):
    """Over all of a job's nodes."""

    nodes: int
    gpus: int
    cpus: int
    memory_mb: int
    gpu_model: str | None


class Request(NamedTuple):
    """What a job asked for, and got. Most jobs have this in common with many others."""

    user: str
    account: str
    partition: str
    constraint: str
    minutes: int
    asked: Size
    got: Size
    is_tpis: bool


class PastJob(NamedTuple):
    id: str
    request: Request
    eligible: int
    start: int  # 0 if it has not.
    end: int  # Likewise.
    nodes: tuple[str, ...]


def began(cluster: str) -> int:
    """When the cluster's accounting did."""
    return int(mariadb.query(f"SELECT creation_time FROM {NAME}.cluster_table WHERE name = '{cluster}'") or 0)


def joined(cluster: str) -> dict[str, int]:
    """When the accounting first heard of each node."""
    found: dict[str, int] = {}
    events = f"SELECT time_start, cluster_nodes FROM {NAME}.`{cluster}_event_table` WHERE node_name = ''"
    for when, nodes in mariadb.rows(f"{events} ORDER BY time_start"):
        found = dict.fromkeys(_hosts(nodes), int(when)) | found
    return found


def since(cluster: str, time: int) -> Iterator[PastJob]:
    """The jobs that had not ended by then, in the order of their starts."""
    gpus = dict(mariadb.rows(f"SELECT id, name FROM {NAME}.tres_table WHERE type = 'gres' AND name RLIKE '^gpu(:|$)'"))

    @lru_cache(1 << 12)
    def request(uid: str, account: str, partition: str, features: str, minutes: str, *rest: str) -> Request:
        asked, got, is_tpis = rest
        sizes = _size(asked, gpus), _size(got, gpus)
        return Request(_user(int(uid)), account, partition, features, int(minutes), *sizes, is_tpis == "1")

    statement = f"""
        SELECT IF(BINARY job_name RLIKE '{_TPI_JOB}', job_name, CONCAT('slurm-', IF(id_array_task < 4294967294,
                CONCAT(id_array_job, '_', id_array_task), id_job))),
            time_eligible, time_start, time_end, IFNULL(nodelist, ''),
            id_user, IFNULL(account, ''), `partition`, IFNULL(`constraints`, ''), timelimit, tres_req, tres_alloc,
            BINARY job_name RLIKE '{_TPI_JOB}'
        FROM {NAME}.`{cluster}_job_table`
        WHERE NOT deleted AND (time_end = 0 OR time_end >= {time}) ORDER BY time_start
    """
    for job, eligible, start, end, nodes, *asked in mariadb.rows(statement):
        found = request(*asked)
        if found.got.nodes:
            yield PastJob(job, found, int(eligible), int(start), int(end), _hosts(nodes))
        else:  # One that was canceled as it waited has a start too.
            yield PastJob(job, found, int(eligible), 0, int(end), ())


def _size(resources: str, gpu_names: dict[str, str]) -> Size:
    """From Slurm's list of ids and amounts, as in 1=16,4=1,1001=2."""
    amounts = {key: int(amount) for key, amount in re.findall(r"(\d+)=(\d+)", resources)}
    gpus = {gpu_names[key].partition(":")[2]: amount for key, amount in amounts.items() if key in gpu_names and amount}
    model = next(filter(None, gpus), None)
    count = max(gpus.values(), default=0)
    return Size(amounts.get(_NODES, 0), count, amounts.get(_CPU, 0), amounts.get(_MEMORY, 0), model)


@lru_cache(1 << 12)
def _hosts(nodes: str) -> tuple[str, ...]:
    return tuple(slurm.hosts(nodes))


@cache
def _user(uid: int) -> str:
    return people.name_of(uid) or str(uid)
