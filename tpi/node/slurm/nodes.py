"""The state of each worker, as Slurm's controller has it."""

import re
from typing import NamedTuple

from tpi.formats.status_verbs import NodeState
from tpi.node import slurm
from tpi.node.slurm import priorities


class Details(NamedTuple):
    flags: set[str]  # Its state and all that qualifies it, such as IDLE, DRAIN and POWERED_DOWN.
    last_busy: int
    reason: str
    address: str = ""


def states() -> dict[str, NodeState]:
    """From `sinfo`, as people are shown them."""
    nodes, options = {}, ["--noheader", "--Node", f"--partition={priorities.PLAIN}", "--format=%N|%T|%E"]
    for line in slurm.call("sinfo", *options, timeout=8).splitlines():
        if line.count("|") >= 2:
            name, state, reason = line.split("|", 2)
            nodes[name] = NodeState(
                state=state.rstrip("*~#!%$@^-+"),
                responding="*" not in state,
                asleep=bool({"~", "%"} & set(state)),
                waking="#" in state,
                drained=state.startswith("drain"),
                reason=None if reason == "none" else reason,
            )
    return nodes


def details() -> dict[str, Details]:
    """From `scontrol`, which tells the steps of powering down and up apart."""
    found = {}
    for line in slurm.call("scontrol", "show", "nodes", "--oneliner", timeout=10).splitlines():
        if node := re.match(r"NodeName=(\S+) .*? NodeAddr=(\S+) .*? State=(\S+)", line):
            busy, reason = re.search(r" LastBusyTime=(\d+)", line), re.search(r" Reason=(.*?) \[\w", line)
            flags = set(node[3].split("+"))
            found[node[1]] = Details(flags, int(busy[1]) if busy else 0, reason[1] if reason else "", node[2])
    return found
