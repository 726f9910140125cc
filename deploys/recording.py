"""Turns deploys into a shell script that has the same effect, for a node that cannot be reached now.

No fact can be fetched then, so only these operations can be recorded:

- tpi's own. Their fact is a `Check`, which becomes the test in front of their commands.
- `files.put` and `files.template`, with a `mode`.
- `files.directory`, `server.shell`, and `systemd.service` to enable a service, whose commands do no harm if repeated.
"""

import shlex
from collections.abc import Iterator, Sequence

from pyinfra.api import Config, FileUploadCommand, Host, Inventory, State, StringCommand
from pyinfra.api.deploy import add_deploy
from pyinfra.api.util import get_file_io
from pyinfra.context import ctx_host, ctx_state
from pyinfra.operations import files, server, systemd

from tpi.deploys import assets, operations, queued
from tpi.deploys.connector import Untyped
from tpi.deploys.facts.checks import Check, FileMatches
from tpi.deploys.settings import Deploy, NodeSettings


class _AbsentHost(Host):
    """Has nothing, and fails every check."""

    check: str | None = None  # The command of the last one that it was asked.

    def get_fact(self, name_or_cls: Untyped, *args: object, **kwargs: object) -> Untyped:
        if not self.in_op:
            raise ValueError(f"A deploy that asks for {name_or_cls.name} cannot be recorded.")
        if issubclass(name_or_cls, Check):
            self.check = name_or_cls().command(*args, **kwargs)
        return name_or_cls.default()


def record(deploys: Sequence[Deploy], settings: NodeSettings) -> str:
    """The script, which stops at the first command that fails."""
    inventory = Inventory.empty()
    host = _AbsentHost(settings.node.name, inventory, groups=[])
    inventory.hosts = {host.name: host}
    state = State(inventory, Config(PARALLEL=1, TEMP_DIR="/tmp"), check_for_changes=False)
    for deploy in deploys:
        add_deploy(state, deploy, settings=settings, host=host)
    with ctx_state.use(state), ctx_host.use(host):
        return "".join(line for key in host.op_hash_order for line in _lines(host, queued.operation(host, key)))


def _lines(host: _AbsentHost, operation: queued.QueuedOperation) -> Iterator[str]:
    host.check = None
    commands = list(operation.commands())
    if operation.function in queued.UPLOADS:
        (upload,) = (command for command in commands if isinstance(command, FileUploadCommand))
        with get_file_io(upload.src) as file:
            content = file.read().decode()
        mode = str(operation.arguments["mode"])
        check = FileMatches().command(upload.dest, content, mode)
        yield _line(check, assets.replace_file(upload.dest, mode), content)
        return
    is_ours = operation.function.__module__.startswith(f"{operations.__name__}.")
    if not is_ours and not _is_repeatable(operation):
        raise ValueError(f"{operation.function.__name__}({', '.join(operation.arguments)}) cannot be recorded.")
    for command in commands:
        assert isinstance(command, StringCommand)
        assert host.check or not is_ours
        yield _line(host.check, command.get_raw_value(), str(command.connector_arguments.get("_stdin") or ""))


def _is_repeatable(operation: queued.QueuedOperation) -> bool:
    """Whether what it does to a host that has nothing is right for any host."""
    arguments = operation.arguments
    if operation.function is systemd.service._inner:
        return arguments == {"service": arguments["service"], "running": None, "enabled": True}
    if operation.function is files.directory._inner:
        return bool(arguments.get("present", True))
    return operation.function is server.shell._inner


def _line(check: str | None, command: str, stdin: str) -> str:
    line = f"sh -c {shlex.quote(command)} || exit\n"
    if stdin:
        line = f"printf %s {shlex.quote(stdin)} | {line}"
    if check:
        line = f'[ "$(sh -c {shlex.quote(check)})" = yes ] || {line}'
    return line
