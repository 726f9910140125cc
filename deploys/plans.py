"""Which deploys run, and in what order."""

import logging
from collections.abc import Callable
from typing import Any

from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.deploy import add_deploy
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.operations import run_ops

from tpi.deploys import (
    backup,
    base,
    catch_up,
    daemon,
    drift,
    fabric,
    firewall,
    gpu,
    job_tmp,
    jobs,
    privacy,
    runtime,
    shutdown,
    slurm,
    storage,
    team,
    users,
)
from tpi.deploys.connector import Connector, RootShell
from tpi.deploys.operations import Deploy
from tpi.deploys.providers import aws, aws_metadata, kubernetes
from tpi.deploys.settings import NodeSettings
from tpi.errors import TpiError
from tpi.remote import keys, ssh

PARALLEL = 32


# Each plan is a list of phases. Nodes go through a phase side by side, and all end it before the next.
PLANS: dict[str, list[list[Deploy]]] = {
    "nodes": [
        [
            storage.mount_state,
            catch_up.forget,
            drift.repair_and_begin,
            base.configure,
            runtime.install,
            aws_metadata.configure,
            privacy.configure,
            users.configure,
            firewall.configure,
            storage.store_keys,
            storage.configure,
            gpu.configure,
            fabric.configure,
            aws.configure,
            slurm.install,
            kubernetes.configure,
            jobs.configure,
            job_tmp.configure,
            daemon.install,
            shutdown.configure,
        ],
        [team.configure, drift.end, kubernetes.keep],
    ],
    "cluster": [
        [
            drift.begin,
            users.publish,
            daemon.publish,
            daemon.publish_webhook,
            slurm.publish,
            firewall.admit_nodes,
            kubernetes.publish,
            users.release,
            drift.repair_partitions,
            slurm.start_controller,
            drift.record_partitions,
            runtime.publish,
            backup.publish,
            storage.forget_keys,
        ],
        [aws.keep_on, catch_up.readmit, slurm.start_worker, daemon.start],
        [drift.end, kubernetes.keep, slurm.await_workers],
    ],
    "asleep": [[catch_up.leave]],
    "unreached": [[catch_up.leave_accounts]],
}
_ON_THE_LOGIN_NODE = ("asleep", "unreached")
_LEFT_OUT_OF_CHECKS = (
    catch_up.forget,
    catch_up.readmit,
    kubernetes.keep,
    slurm.await_workers,
    *drift.LEFT_OUT_OF_CHECKS,
)


def _shells(plan: str, nodes: list[NodeSettings]) -> list[RootShell]:
    logging.getLogger("pyinfra").setLevel(logging.CRITICAL)
    clusters = {id(settings.cluster): settings.cluster for settings in nodes}
    routes = {key: ssh.Route(cluster, keys.as_admin(cluster)) for key, cluster in clusters.items()}
    targets = (settings.cluster.login if plan in _ON_THE_LOGIN_NODE else settings.node for settings in nodes)
    return [RootShell(routes[id(each.cluster)], node.name) for each, node in zip(nodes, targets, strict=True)]


def check(plan: str, nodes: list[NodeSettings]) -> list[dict[str, Any]]:
    """For each node, its `drift` and what is `left`, or why it is `unchecked`. Nothing is changed."""
    shells, found = _shells(plan, nodes), dict[int, drift.Found]()
    deploys = [deploy for phase in PLANS[plan] for deploy in phase if deploy not in _LEFT_OUT_OF_CHECKS]

    try:
        errors = _run_phase(deploys, nodes, shells, lambda state: found.update(drift.found(state, plan)))
    finally:
        for shell in shells:
            shell.close()
    return [{"drift": [], "left": [], **found.get(index, {}), "unchecked": error} for index, error in enumerate(errors)]


def execute(plan: str, nodes: list[NodeSettings]) -> list[dict[str, Any]]:
    """For each node, its `error` or None, and whether it `is_lost`. A worker that is holds up no other node."""
    shells = _shells(plan, nodes)
    errors: list[str | None] = [None] * len(nodes)
    try:
        for phase in PLANS[plan]:
            failed = (each for each in zip(errors, nodes, shells, strict=True) if each[0])
            if plan == "cluster" and any(settings.is_login or not shell.is_lost for _, settings, shell in failed):
                break
            if going := [index for index, error in enumerate(errors) if not error]:
                outcome = _run_phase(phase, [nodes[index] for index in going], [shells[index] for index in going])
                for index, error in zip(going, outcome, strict=True):
                    errors[index] = error
        if any(errors) and plan not in _ON_THE_LOGIN_NODE:
            # Or what is granted by hand from now on would count as this update's.
            for shell in (shell for shell in shells if shell.is_open):
                shell.run(f"timeout --signal=KILL 30 {drift.END}")  # The state volume may be what failed.
    finally:
        for shell in shells:
            shell.close()
    return [{"error": error, "is_lost": shell.is_lost} for error, shell in zip(errors, shells, strict=True)]


def _run_phase(
    deploys: list[Deploy], nodes: list[NodeSettings], shells: list[RootShell], act: Callable[[State], object] = run_ops
) -> list[str | None]:
    # Two clusters of one program may have nodes of the same name, so hosts are numbered.
    inventory = Inventory(([f"{index}-{shell.node}" for index, shell in enumerate(shells)], {}))
    # Planning ahead would fetch every fact twice.
    state = State(inventory, Config(PARALLEL=min(PARALLEL, len(nodes)), TEMP_DIR="/tmp"), check_for_changes=False)
    hosts = list(inventory)
    for host, shell in zip(hosts, shells, strict=True):
        host.connector = Connector(state, host, shell)
    finished = set()
    try:
        connect_all(state)
        for host, settings in zip(hosts, nodes, strict=True):
            for deploy in deploys if host in state.active_hosts else ():
                add_deploy(state, deploy, settings, host=host)
        act(state)
        finished = set(state.active_hosts)
    except PyinfraError as error:  # Also raised once every host has failed.
        if "No hosts remaining" not in str(error):
            raise TpiError(f"A deploy is wrong: {error}") from None
    return [None if host in finished else shell.failure for host, shell in zip(hosts, shells, strict=True)]
