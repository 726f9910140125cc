"""What `scontrol` has changed on the running controller, which no file shows."""

import hashlib
import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from tpi import text
from tpi.files import read_json, write_json
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.rpc import operators
from tpi.node.system.drift import Finding

FORMAT = 1

_CONF = layout.CLUSTER / "slurm.conf"
_RECORD = layout.STAMPS / "partitions.json"
_DERIVED = ("TotalCPUs", "TotalNodes", "TRES")
_STATES = {
    "DOWN": "is down, so its jobs do not start",
    "DRAIN": "is drained, so it takes no new job",
    "INACTIVE": "is inactive, so it takes no job and starts none",
}

Fields = dict[str, str]


def _show(what: str, key: str) -> dict[str, Fields]:
    lines = slurm.call("scontrol", "--oneliner", "--all", "show", what, timeout=15).splitlines()
    rows = (dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines)
    return {row[key]: row for row in rows if key in row}


def _partitions() -> dict[str, Fields]:
    found = _show("partition", "PartitionName")
    return {name: {key: value for key, value in row.items() if key not in _DERIVED} for name, row in found.items()}


def record() -> None:
    """Called once the controller runs on the settings in its file, so that it has filled in its own defaults."""
    conf = _CONF.read_text()
    digest = hashlib.sha256(conf.encode()).hexdigest()
    if (read_json(_RECORD) or {}).get("settings") != digest:
        written = dict(re.findall(r"^PartitionName=(\S+)(.*)", conf, re.I | re.M))
        partitions = {name: row for name, row in _partitions().items() if name in written}
        for name, row in partitions.items():  # A cluster that is older than this record was not just restarted.
            if state := re.search(r" State=(\w+)", written[name], re.I):
                row["State"] = state[1].upper()
        write_json(_RECORD, {"format": FORMAT, "settings": digest, "partitions": partitions})


def findings() -> list[Finding]:
    """The deploys report a stopped controller or munge. A cluster that is stopping takes its partitions down."""
    recorded = read_json(_RECORD)
    if not recorded or layout.CLOSING.exists() or not all(map(_is_active, ("munge", "slurmctld"))):
        return []
    return [*_of_partitions(recorded["partitions"], _partitions()), *_of_nodes(), *_of_reservations()]


def _is_active(unit: str) -> bool:
    return subprocess.run(["systemctl", "is-active", "--quiet", unit]).returncode == 0


def _restart() -> None:
    """The deploys then start the controller anew, which takes its partitions from its file and keeps its jobs."""
    (layout.STAMPS / "slurmctld").unlink(missing_ok=True)


def _of_partitions(wanted: dict[str, Fields], now: dict[str, Fields]) -> Iterator[Finding]:
    extra = sorted(now.keys() - wanted.keys())
    changes = [f"the partition {name} was added" for name in extra]
    changes += [f"the partition {name} {how}" for name, row in wanted.items() for how in _changes(row, now.get(name))]
    used = {name for job in slurm.active() for name in job.partition.split(",")} if extra else set()
    if busy := [name for name in extra if name in used]:
        remedy = f"that would end the jobs in {text.some(busy)}, so let them finish first"
        yield from (Finding(words, remedy=remedy) for words in changes)
    else:
        yield from (Finding(words, _restart) for words in changes)


def _changes(wanted: Fields, now: Fields | None) -> Iterator[str]:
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


def _of_nodes() -> Iterator[Finding]:
    """An update ends the drains whose reasons begin with `tpi:`. A silent node was not changed by hand.

    A drain is meant to outlast updates. Being down is not: Slurm itself ends that when the node next registers.
    """
    for name, node in operators.node_states()["nodes"].items():
        reason = text.path(node["reason"] or "no reason")
        if node["drained"] and not reason.startswith("tpi:"):
            words = f"the node {name} is drained ({reason}), so it gets no job"
            yield Finding(words, remedy=f"`tpi cluster resume {name}` puts it back")
        elif node["state"] == "down" and node["responding"] and not node["asleep"]:
            resume = partial(slurm.update_nodes, [name], "State=RESUME")
            yield Finding(f"the node {name} is down ({reason}), so it gets no job", resume)


def _of_reservations() -> Iterator[Finding]:
    for name, row in _show("reservation", "ReservationName").items():
        start, end = (_when(row[key]) for key in ("StartTime", "EndTime"))
        held = row["Nodes"] if row["Nodes"] != "(null)" else row.get("Licenses", "nothing")
        if not row["EndTime"].isdecimal() or int(row["EndTime"]) > time.time():
            words = f"the reservation {name} keeps other jobs off {text.path(held)} from {start} until {end}"
            yield Finding(words, remedy=f"`sudo scontrol delete ReservationName={name}` ends it")


def _when(seconds: str) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(int(seconds))) if seconds.isdecimal() else seconds
