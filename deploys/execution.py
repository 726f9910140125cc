"""Runs a plan on nodes with pyinfra's API, or compares the nodes with it."""

from collections.abc import Callable

from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.deploy import add_deploy
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.operations import run_ops

from tpi.deploys import drift, drift_report, plans, team
from tpi.deploys.connector import RootShell
from tpi.deploys.launch import CheckResult, Outcome
from tpi.deploys.node_host import NodeHost
from tpi.deploys.settings import Deploy, NodeSettings
from tpi.errors import TpiError
from tpi.formats.drift import DriftReport
from tpi.remote import keys, ssh

PARALLEL = 32


def check(plan: str, nodes: list[NodeSettings]) -> list[CheckResult]:
    """Finds each node's drift. Nothing is changed."""
    shells = _shells(plan, nodes)
    deploys = [deploy for phase in plans.PLANS[plan] for deploy in phase if deploy not in plans.LEFT_OUT_OF_CHECKS]
    found: dict[int, DriftReport] = {}
    try:
        errors = _run_phase(deploys, nodes, shells, lambda state: found.update(drift_report.collect(state, plan)))
    finally:
        for shell in shells:
            shell.close()
    results: list[CheckResult] = []
    for index, error in enumerate(errors):
        report = found.get(index, {"drift": [], "left": []})
        results.append({"drift": report["drift"], "left": report["left"], "unchecked": error})
    return results


def execute(plan: str, nodes: list[NodeSettings]) -> list[Outcome]:
    """Configures the nodes. A worker whose connection is lost holds up no other node."""
    shells = _shells(plan, nodes)
    errors: list[str | None] = [None] * len(nodes)
    try:
        for phase in plans.PLANS[plan]:
            failed = [index for index, error in enumerate(errors) if error]
            remaining = [index for index, error in enumerate(errors) if not error]
            is_fatal = any(nodes[index].is_login or not shells[index].is_lost for index in failed)
            if not remaining or (plan == "cluster" and is_fatal):
                break
            outcome = _run_phase(phase, [nodes[index] for index in remaining], [shells[index] for index in remaining])
            for index, error in zip(remaining, outcome, strict=True):
                errors[index] = error
        if any(errors) and plan not in plans.ON_THE_LOGIN_NODE:
            # Or what is granted by hand from now on would count as this update's.
            for shell in shells:
                if shell.is_open:
                    shell.run(f"timeout --signal=KILL 30 {drift.END}")  # The state volume may be what failed.
    finally:
        for shell in shells:
            shell.close()
    return [{"error": error, "is_lost": shell.is_lost} for error, shell in zip(errors, shells, strict=True)]


def _shells(plan: str, nodes: list[NodeSettings]) -> list[RootShell]:
    clusters = {id(settings.cluster): settings.cluster for settings in nodes}
    routes = {key: ssh.Route(cluster, keys.as_admin(cluster)) for key, cluster in clusters.items()}
    shells = []
    for settings in nodes:
        target = settings.cluster.login if plan in plans.ON_THE_LOGIN_NODE else settings.node
        shells.append(RootShell(routes[id(settings.cluster)], target.name))
    return shells


def _run_phase(
    deploys: list[Deploy], nodes: list[NodeSettings], shells: list[RootShell], act: Callable[[State], object] = run_ops
) -> list[str | None]:
    """Queues the deploys' operations on each node, and calls `act`. Gives each node's error, or None."""
    inventory = Inventory.empty()
    # Two clusters of one program may have nodes of the same name, so hosts are numbered.
    hosts = [NodeHost(f"{index}-{shell.node}", inventory, shell) for index, shell in enumerate(shells)]
    inventory.hosts = {host.name: host for host in hosts}
    # Planning ahead would fetch every fact twice.
    state = State(inventory, Config(PARALLEL=min(PARALLEL, len(nodes)), TEMP_DIR="/tmp"), check_for_changes=False)
    finished = set()
    try:
        connect_all(state)
        for host, settings in zip(hosts, nodes, strict=True):
            if host in state.active_hosts:
                _queue(deploys, host, settings)
        act(state)
        finished = set(state.active_hosts)
    except PyinfraError as error:
        if state.active_hosts:  # pyinfra also raises this once every host has failed.
            raise TpiError(f"A deploy is wrong: {error}") from None
    return [None if host in finished else host.shell.failure for host in hosts]


def _queue(deploys: list[Deploy], host: NodeHost, settings: NodeSettings) -> None:
    for deploy in deploys:
        earlier = len(host.op_hash_order)
        add_deploy(host.state, deploy, settings=settings, host=host)
        if deploy is team.configure:
            host.team_operations.update(host.op_hash_order[earlier:])
    host.contain_file_errors()
