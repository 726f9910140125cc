"""What has been changed by hand on a node: what the deploys would change there, and what the node itself finds."""

import inspect
import json
from typing import Any

from pyinfra.api import Host, State
from pyinfra.context import ctx_host, ctx_state
from pyinfra.facts.server import Command

from tpi import text
from tpi.deploys.operations import deploy, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL

_COMMAND = f"{layout.COMMAND} {PROTOCOL} drift"
END = f"{_COMMAND} end"
_BEYOND_THE_DEPLOYS = {"nodes": "access", "cluster": "slurm"}  # For each plan.
_SUBJECTS = {"dest": "", "path": "", "service": "the service ", "packages": "the packages ", "user": "the account "}

Found = dict[str, list[str]]  # The `drift` that an update after a refresh repairs, and what is `left` to a person.


@deploy("Who can get in, before")
def begin(settings: NodeSettings) -> None:
    unless(f"[ ! -e {layout.ACCEPTED} ]", f"{_COMMAND} begin")


@deploy("Access that was granted by hand")
def repair_and_begin(settings: NodeSettings) -> None:
    if settings.options.repair:
        unless(f"[ ! -e {layout.ACCEPTED} ]", f"{_COMMAND} repair-and-begin")
    else:
        begin(settings)


@deploy("Who can get in, after")
def end(settings: NodeSettings) -> None:
    unless("false", END)


@deploy("Partitions that were changed by hand")
def repair_partitions(settings: NodeSettings) -> None:
    if settings.is_login and settings.options.repair:
        unless("false", f"{_COMMAND} repair-slurm")


@deploy("Partitions as they should be")
def record_partitions(settings: NodeSettings) -> None:
    if settings.is_login:
        unless("false", f"{_COMMAND} record-slurm")


LEFT_OUT_OF_CHECKS = (begin, repair_and_begin, end, repair_partitions, record_partitions)


def found(state: State, plan: str) -> dict[int, Found]:
    """For each host that answers, by its place in the inventory."""
    active = {index: host for index, host in enumerate(state.inventory) if host in state.active_hosts}
    with ctx_state.use(state):  # Unlike the host, this is not each greenlet's own.
        return dict(zip(active, state.pool.map(lambda host: _on(state, host, plan), active.values()), strict=True))


def _on(state: State, host: Host, plan: str) -> Found:
    """Operations that always run, or run only after another, say nothing of the node."""
    drifted = []
    with ctx_host.use(host):
        for key in host.op_hash_order:
            data = state.get_op_data_for_host(host, key)
            call = inspect.getclosurevars(data.command_generator).nonlocals
            if call["func"].is_idempotent and not data.global_arguments.get("_if") and data.operation_meta.will_change:
                given = inspect.signature(call["func"]).bind(*call["args"], **call["kwargs"]).arguments
                drifted += _words(host, given)
        more = _beyond_the_deploys(host, _BEYOND_THE_DEPLOYS[plan])
    return {"drift": list(dict.fromkeys(drifted + more["drift"])), "left": more["left"]}


def _output(host: Host, command: str) -> list[str]:
    return str(host.get_fact(Command, f"{{ {command}; }} || true") or "").splitlines()


def _beyond_the_deploys(host: Host, subject: str) -> Found:
    last = "".join(_output(host, f"{_COMMAND} {subject} 2>&1")[-1:])
    if not last.startswith("{"):
        return {"drift": [], "left": [f"its {subject} could not be checked: {last}"]}
    return dict(json.loads(last))


def _words(host: Host, given: dict[str, Any]) -> list[str]:
    """Never a file's contents."""
    if "explain" in given:  # One of tpi's own.
        explained = _output(host, given["explain"]) if given["explain"] else []
        return explained or [given["about"] or f"a check of the deploys fails: {_line(given['test'])}"]
    subject = next((prefix + _line(given[name]) for name, prefix in _SUBJECTS.items() if name in given), "something")
    return [f"{subject} differs from what the deploys set"]


def _line(value: object) -> str:
    return text.path(" ".join(map(str, value) if isinstance(value, list) else str(value).split()), 100)
