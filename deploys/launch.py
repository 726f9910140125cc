"""Starts pyinfra's process, and has the messages that go to it and come back."""

import json
import subprocess
import sys
from typing import TypedDict

from tpi.deploys.settings import NodeSettings, Options
from tpi.errors import TpiError, Unreachable
from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.drift import DriftReport


class Request(TypedDict):
    """The process's input."""

    plan: str
    check: bool  # Only compare the nodes with the plan.
    clusters: list[object]  # Each descriptor is sent once, and not once for each of its nodes.
    nodes: list[tuple[int, str, object]]  # Its cluster's place in that list, its name, and its Options.


class Outcome(TypedDict):
    """How a plan went on one node."""

    error: str | None
    is_lost: bool  # No command failed: the connection did.


class CheckResult(DriftReport):
    """How one node differs from a plan."""

    unchecked: str | None  # Why that is not known.


def configure_nodes(nodes: list[NodeSettings]) -> list[TpiError | None]:
    """For each node, why it failed, or None. It is Unreachable if tpi did not get in, or lost the connection."""
    return _execute("nodes", nodes)


def leave_for_sleeping(nodes: list[NodeSettings]) -> list[TpiError | None]:
    """Leaves a script on the state volume for each of these workers, which it runs as it wakes."""
    return _execute("asleep", nodes)


def leave_for_unreached(nodes: list[NodeSettings]) -> list[TpiError | None]:
    """Notes that these workers have missed an update, and leaves each a script for its accounts."""
    return _execute("unreached", nodes)


def check_nodes(nodes: list[NodeSettings]) -> list[CheckResult]:
    return _check("nodes", nodes)


def check_cluster(cluster: Descriptor, nodes: list[str], options: Options) -> list[CheckResult]:
    return _check("cluster", [NodeSettings(cluster, cluster.node(name), options) for name in nodes])


def configure_cluster(cluster: Descriptor, nodes: list[str], options: Options) -> dict[str, str]:
    """Set up Slurm across the cluster, and start it on these nodes. Gives why any worker was not reached."""
    outcomes = _execute("cluster", [NodeSettings(cluster, cluster.node(name), options) for name in nodes])
    errors = {name: error for name, error in zip(nodes, outcomes, strict=True) if error}
    if cluster.login.name in errors or not all(isinstance(error, Unreachable) for error in errors.values()):
        raise TpiError("\n".join(map(str, errors.values())))
    return {name: str(error) for name, error in errors.items()}


def _check(plan: str, nodes: list[NodeSettings]) -> list[CheckResult]:
    return parsing.loads(list[CheckResult], _run(plan, nodes, check=True), "pyinfra's reply")


def _execute(plan: str, nodes: list[NodeSettings]) -> list[TpiError | None]:
    return list(map(_error, parsing.loads(list[Outcome], _run(plan, nodes, check=False), "pyinfra's reply")))


def _error(outcome: Outcome) -> TpiError | None:
    if not outcome["error"]:
        return None
    return Unreachable(outcome["error"]) if outcome["is_lost"] else TpiError(outcome["error"])


def _run(plan: str, nodes: list[NodeSettings], *, check: bool) -> str:
    """Gives the last line that the process printed. A team's deploy may have printed others."""
    clusters = list({id(settings.cluster): settings.cluster for settings in nodes}.values())
    request: Request = {
        "plan": plan,
        "check": check,
        "clusters": [cluster.to_json() for cluster in clusters],
        "nodes": [(clusters.index(each.cluster), each.node.name, vars(each.options)) for each in nodes],
    }
    command = [sys.executable, "-P", "-m", "tpi.deploys.run"]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if done.returncode:
        raise TpiError("\n".join(done.stderr.strip().splitlines()[-12:]) or "pyinfra's process was killed.")
    return done.stdout.splitlines()[-1]
