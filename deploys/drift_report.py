"""Says what has been changed by hand on a node: what the deploys would change there, and what the node itself finds."""

from weakref import WeakKeyDictionary

from pyinfra.api import State
from pyinfra.api.operation import OperationMeta
from pyinfra.context import ctx_host, ctx_state
from pyinfra.facts.files import File
from pyinfra.facts.server import Command

from tpi import text
from tpi.deploys import queued
from tpi.deploys.locations import TPI_NODE
from tpi.deploys.node_host import NodeHost
from tpi.deploys.operations.commands import Repair
from tpi.formats import parsing
from tpi.formats.drift import DriftReport

_NODE_CHECKS = {"nodes": "access", "cluster": "slurm"}  # For each plan, what `tpi-node drift` adds.
_SUBJECTS = {"dest": "", "path": "", "service": "the service ", "packages": "the packages ", "user": "the account "}

_descriptions: WeakKeyDictionary[OperationMeta, str] = WeakKeyDictionary()


def describe(operation: OperationMeta, about: str) -> None:
    """Gives one of pyinfra's operations the line with which it is reported, as tpi's own take `about`."""
    _descriptions[operation] = about


def collect(state: State, plan: str) -> dict[int, DriftReport]:
    """For each host that answers, by its place in the inventory."""
    active = {index: host for index, host in enumerate(state.inventory) if host in state.active_hosts}
    with ctx_state.use(state):  # Unlike the host, this is not each greenlet's own.
        reports = state.pool.map(lambda host: _on_host(host, plan), active.values())
    return dict(zip(active, reports, strict=True))


def _on_host(host: NodeHost, plan: str) -> DriftReport:
    with ctx_host.use(host):
        drift = [line for op_hash in host.op_hash_order for line in _of_operation(host, op_hash)]
        own = _ask_node(host, _NODE_CHECKS[plan])
    return {"drift": list(dict.fromkeys(drift + own["drift"])), "left": own["left"]}


def _of_operation(host: NodeHost, op_hash: str) -> list[str]:
    """What is wrong, if the operation would change anything. It never gives a file's contents."""
    operation = queued.operation(host, op_hash)
    if operation.is_unconditional or not (command := next(operation.commands(), None)):
        return []
    if isinstance(command, Repair):
        explained = _output(host, command.explain) if command.explain else []
        return explained or [command.about]
    if operation.meta in _descriptions:
        return [_descriptions[operation.meta]]
    arguments = operation.arguments
    if operation.function in queued.UPLOADS and op_hash not in host.team_operations:
        is_gone = host.get_fact(File, path=arguments["dest"]) is None
        return [f"{arguments['dest']} was {'removed' if is_gone else 'changed'}"]
    subjects = (prefix + _one_line(arguments[name]) for name, prefix in _SUBJECTS.items() if name in arguments)
    return [f"{next(subjects, 'something')} differs from what the deploys set"]


def _ask_node(host: NodeHost, subject: str) -> DriftReport:
    last_line = "".join(_output(host, f"{TPI_NODE} drift {subject} 2>&1")[-1:])
    if not last_line.startswith("{"):
        return {"drift": [], "left": [f"its {subject} could not be checked: {last_line}"]}
    return parsing.loads(DriftReport, last_line, f"The drift that {host.shell.node} reports")


def _output(host: NodeHost, command: str) -> list[str]:
    return str(host.get_fact(Command, f"{{ {command}\n}} || true") or "").splitlines()


def _one_line(value: object) -> str:
    words = map(str, value) if isinstance(value, list) else str(value).split()
    return text.path(" ".join(words), 100)
