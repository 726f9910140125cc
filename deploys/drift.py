"""What the deploys would change on a node, which after a whole update is what someone has changed by hand."""

import inspect
from typing import Any

from pyinfra.api import Host, State
from pyinfra.context import ctx_host, ctx_state

_SUBJECTS = ("dest", "path", "about", "service", "packages", "user")
_LONGEST = 100


def found(state: State) -> dict[int, list[str]]:
    """For each host that answers, by its place in the inventory."""
    active = {index: host for index, host in enumerate(state.inventory) if host in state.active_hosts}
    with ctx_state.use(state):  # Unlike the host, this is not each greenlet's own.
        return dict(zip(active, state.pool.map(lambda host: _on(state, host), active.values()), strict=True))


def _on(state: State, host: Host) -> list[str]:
    """Operations that always run, or run only after another, say nothing of the node."""
    drifted = []
    with ctx_host.use(host):
        for key in host.op_hash_order:
            data = state.get_op_data_for_host(host, key)
            call = inspect.getclosurevars(data.command_generator).nonlocals
            if call["func"].is_idempotent and not data.global_arguments.get("_if") and data.operation_meta.will_change:
                given = inspect.signature(call["func"]).bind(*call["args"], **call["kwargs"]).arguments
                drifted.append(_subject(given))
    return list(dict.fromkeys(drifted))


def _subject(given: dict[str, Any]) -> str:
    """Never a file's contents."""
    subject = next((given[name] for name in _SUBJECTS if name in given), "an operation")
    words = " ".join(map(str, subject) if isinstance(subject, list) else str(subject).split())
    return words if len(words) <= _LONGEST else words[: _LONGEST - 1] + "…"
