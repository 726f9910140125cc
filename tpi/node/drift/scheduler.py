"""What `scontrol` has changed on the running controller, which no file shows."""

import hashlib
import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from tpi import text
from tpi.files import read_or_empty, write_json
from tpi.formats import layout, parsing, slurm_nodes
from tpi.formats.drift import FORMAT, Partition, Partitions
from tpi.node import slurm
from tpi.node.drift import Finding
from tpi.node.slurm import nodes

_CONF = layout.CLUSTER / "slurm.conf"
_RECORD = layout.STAMPS / "partitions.json"
_DERIVED = ("TotalCPUs", "TotalNodes", "TRES")
_STATES = {
    "DOWN": "is down, so its jobs do not start",
    "DRAIN": "is drained, so it takes no new job",
    "INACTIVE": "is inactive, so it takes no job and starts none",
}


def _show(what: str, key: str) -> dict[str, dict[str, str]]:
    """The fields of each thing that `scontrol show` lists, by the field `key`."""
    lines = slurm.call("scontrol", "--oneliner", "--all", "show", what, timeout=15).splitlines()
    rows = (dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines)
    return {row[key]: row for row in rows if key in row}


def _partitions() -> dict[str, Partition]:
    found = _show("partition", "PartitionName")
    return {name: {key: value for key, value in row.items() if key not in _DERIVED} for name, row in found.items()}


def record() -> None:
    """Note the partitions, once the controller runs on the settings in its file and has filled in its defaults."""
    conf = _CONF.read_text() + read_or_empty(slurm_nodes.FORMER_GROUPS)
    digest, members = _digest(conf), _digest(read_or_empty(slurm_nodes.STATIC) + read_or_empty(slurm_nodes.CREATED))
    recorded = parsing.read(Partitions, _RECORD)
    if not recorded or recorded["settings"] != digest:
        written = dict(re.findall(r"^PartitionName=(\S+)(.*)", conf, re.I | re.M))
        partitions = {name: row for name, row in _partitions().items() if name in written}
        for name, row in partitions.items():  # A cluster that is older than this record was not just restarted.
            if state := re.search(r" State=(\w+)", written[name], re.I):
                row["State"] = state[1].upper()
    elif recorded.get("nodes") != members:  # The controller may have run on, with all that was changed by hand.
        partitions = recorded["partitions"]
        for name, row in _partitions().items():
            if name in partitions:
                partitions[name]["Nodes"] = row["Nodes"]
    else:
        return
    write_json(_RECORD, Partitions(format=FORMAT, settings=digest, nodes=members, partitions=partitions))


def _digest(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


def findings() -> list[Finding]:
    """What differs from the record.

    The deploys report a stopped controller or munge. A cluster that is stopping takes its partitions down.
    """
    recorded = parsing.read(Partitions, _RECORD)
    if not recorded or layout.STOPPING.exists() or not all(map(_is_active, ("munge", "slurmctld"))):
        return []
    return [*_partition_findings(recorded["partitions"], _partitions()), *_node_findings(), *_reservation_findings()]


def _is_active(unit: str) -> bool:
    return subprocess.run(["systemctl", "is-active", "--quiet", unit]).returncode == 0


def _restart() -> None:
    """The deploys then start the controller anew, which takes its partitions from its file and keeps its jobs."""
    (layout.STAMPS / "slurmctld").unlink(missing_ok=True)


def _partition_findings(wanted: dict[str, Partition], now: dict[str, Partition]) -> Iterator[Finding]:
    extra = sorted(now.keys() - wanted.keys())
    changes = [f"the partition {name} was added" for name in extra]
    changes += [f"the partition {name} {how}" for name, row in wanted.items() for how in _changes(row, now.get(name))]
    used = {name for job in slurm.active() for name in job.partition.split(",")} if extra else set()
    if busy := [name for name in extra if name in used]:
        remedy = f"that would end the jobs in {text.some(busy)}, so let them finish first"
        yield from (Finding(description, remedy=remedy) for description in changes)
    else:
        yield from (Finding(description, _restart) for description in changes)


def _changes(wanted: Partition, now: Partition | None) -> Iterator[str]:
    if now is None:
        yield "was deleted"
        return
    for key, value in now.items():
        if value == wanted.get(key):
            continue
        if key == "State" and value in _STATES:
            yield _STATES[value]
        else:
            yield f"has {key}={text.path(value)}" + (f" instead of {text.path(wanted[key])}" if key in wanted else "")


def _node_findings() -> Iterator[Finding]:
    """An update ends the drains whose reasons begin with `tpi:`. A silent node was not changed by hand.

    A drain is meant to outlast updates. Being down is not: Slurm itself ends that when the node next registers.
    """
    for name, node in nodes.states().items():
        reason = text.path(node["reason"] or "no reason")
        if node["drained"] and not reason.startswith("tpi:"):
            description = f"the node {name} is drained ({reason}), so it gets no job"
            yield Finding(description, remedy=f"`tpi cluster resume {name}` puts it back")
        elif node["state"] == "down" and node["responding"] and not node["asleep"]:
            resume = partial(slurm.update_nodes, [name], "State=RESUME")
            yield Finding(f"the node {name} is down ({reason}), so it gets no job", resume)


def _reservation_findings() -> Iterator[Finding]:
    for name, row in _show("reservation", "ReservationName").items():
        start, end = (_when(row[key]) for key in ("StartTime", "EndTime"))
        held = row["Nodes"] if row["Nodes"] != "(null)" else row.get("Licenses", "nothing")
        if not row["EndTime"].isdecimal() or int(row["EndTime"]) > time.time():
            description = f"the reservation {name} keeps other jobs off {text.path(held)} from {start} until {end}"
            yield Finding(description, remedy=f"`sudo scontrol delete ReservationName={name}` ends it")


def _when(seconds: str) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(int(seconds))) if seconds.isdecimal() else seconds
