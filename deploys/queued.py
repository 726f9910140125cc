"""Reads back the operations that deploys have queued on a host, for which pyinfra has no API."""

import inspect
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyinfra.api import Host
from pyinfra.api.command import PyinfraCommand
from pyinfra.api.operation import OperationMeta
from pyinfra.operations import files

UPLOADS = (files.put._inner, files.template._inner)


class QueuedOperation(NamedTuple):
    function: Callable[..., object]  # The operation's `_inner`.
    arguments: dict[str, object]  # By name, and without pyinfra's global ones.
    commands: Callable[[], Iterator[PyinfraCommand]]  # Fetches facts, and runs nothing.
    is_unconditional: bool  # It runs every time, or whenever another has, whatever the node's state.
    meta: OperationMeta


def operation(host: Host, op_hash: str) -> QueuedOperation:
    data = host.state.get_op_data_for_host(host, op_hash)
    call = inspect.getclosurevars(inspect.unwrap(data.command_generator)).nonlocals
    function, arguments = call["func"], call["kwargs"]
    if call["args"]:
        arguments = inspect.signature(function).bind(*call["args"], **arguments).arguments
    is_unconditional = not function.is_idempotent or bool(data.global_arguments.get("_if"))
    return QueuedOperation(function, arguments, data.command_generator, is_unconditional, data.operation_meta)
