"""Starting pyinfra's process."""

import json
import subprocess
import sys
from typing import Any

from tpi.deploys.settings import NodeSettings, Options
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor


def configure_nodes(nodes: list[NodeSettings]) -> list[TpiError | None]:
    """For each node, why it failed, or None. It is Unreachable if tpi did not get in, or lost the connection."""
    return _execute("nodes", nodes)


def leave_for_sleeping(nodes: list[NodeSettings]) -> list[TpiError | None]:
    return _execute("asleep", nodes)


def leave_for_unreached(nodes: list[NodeSettings]) -> list[TpiError | None]:
    return _execute("unreached", nodes)


def check_nodes(nodes: list[NodeSettings]) -> list[dict[str, Any]]:
    """For each node, its `drift` and what is `left`, or why it is `unchecked`."""
    return _run("nodes", nodes, check=True)


def check_cluster(cluster: Descriptor, nodes: list[str], options: Options) -> list[dict[str, Any]]:
    return _run("cluster", [NodeSettings(cluster, cluster.node(name), options) for name in nodes], check=True)


def configure_cluster(cluster: Descriptor, nodes: list[str], options: Options) -> dict[str, str]:
    """Set up Slurm across the cluster, and start it on these nodes. Gives why any worker was not reached."""
    outcomes = _execute("cluster", [NodeSettings(cluster, cluster.node(name), options) for name in nodes])
    errors = {name: error for name, error in zip(nodes, outcomes, strict=True) if error}
    if cluster.login.name in errors or not all(isinstance(error, Unreachable) for error in errors.values()):
        raise TpiError("\n".join(map(str, errors.values())))
    return {name: str(error) for name, error in errors.items()}


def _execute(plan: str, nodes: list[NodeSettings]) -> list[TpiError | None]:
    return [
        (Unreachable if outcome["is_lost"] else TpiError)(outcome["error"]) if outcome["error"] else None
        for outcome in _run(plan, nodes)
    ]


def _run(plan: str, nodes: list[NodeSettings], *, check: bool = False) -> list[Any]:
    # A large cluster's descriptor is sent once, not once for each node.
    clusters = list({id(settings.cluster): settings.cluster for settings in nodes}.values())
    request: dict[str, Any] = {
        "plan": plan,
        "check": check,
        "clusters": [cluster.to_json() for cluster in clusters],
        "nodes": [[clusters.index(each.cluster), each.node.name, vars(each.options)] for each in nodes],
    }
    command = [sys.executable, "-P", "-m", "tpi.deploys.run"]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if done.returncode:
        raise TpiError("\n".join(done.stderr.strip().splitlines()[-12:]) or "pyinfra's process was killed.")
    return list(json.loads(done.stdout.splitlines()[-1]))
