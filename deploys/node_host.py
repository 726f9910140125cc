"""pyinfra's `Host`, made so that its stock file operations are quick and atomic in tpi's deploys.

As they come, `files.put` and `files.template` take three round trips to find that nothing has to change, and five or
six to write a file, which is in place before it has its mode. Here file operations that follow each other share one
round trip for their facts, and a file is written, with its folder and its mode, in one more.

Facts are never read past another kind of operation, which might change the files or mount a volume over them. A team's
own operations may depend on each other in any way, so they are left as pyinfra has them.
"""

import posixpath
import shlex
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from typing import IO

from pyinfra.api import Host, Inventory, State, StringCommand
from pyinfra.api.command import PyinfraCommand
from pyinfra.api.exceptions import OperationError, OperationTypeError
from pyinfra.api.util import get_file_io
from pyinfra.connectors.util import CommandOutput
from pyinfra.facts.files import Directory, File, Link, Sha1File
from pyinfra.operations import files
from pyinfra.operations.util.files import ensure_mode_int

from tpi.deploys import assets, queued
from tpi.deploys.connector import Connector, RootShell, Untyped
from tpi.deploys.facts.files import FileState, FileStates
from tpi.deploys.operations.commands import Repair

_OTHER_FILE_OPERATIONS = (files.directory._inner, files.file._inner, files.link._inner)


class NodeHost(Host):
    def __init__(self, name: str, inventory: Inventory, shell: RootShell) -> None:
        super().__init__(name, inventory, groups=[])
        self.shell = shell
        self.team_operations: set[str] = set()  # Their hashes.
        self._read_ahead: dict[str, dict[str, FileState]] = {}  # For an operation's hash, the files that it asks about.
        self._uploaded_by: str | None = None  # The hash of the operation that last uploaded its file.

    def init(self, state: State) -> None:
        super().init(state)
        self.connector = Connector(state, self, self.shell)

    def contain_file_errors(self) -> None:
        """Has an odd path fail this node alone. Call it once all operations are queued.

        pyinfra raises if it finds, say, a folder in a file's place, which would end the run on every node.
        """
        for op_hash, operation in self._file_operations.items():
            self.state.get_op_data_for_host(self, op_hash).command_generator = _failing_on_node(operation)

    def get_fact(self, name_or_cls: Untyped, *args: Untyped, **kwargs: Untyped) -> Untyped:
        op_hash = self.current_op_hash
        if op_hash and name_or_cls in (File, Directory, Link, Sha1File) and op_hash in self._file_operations:
            if name_or_cls is Sha1File and self._has_wrong_mode(self._file_operations[op_hash]):
                return "differs"  # So it is replaced. A chmod would leave it to whoever may have been made its owner.
            if op_hash not in self._read_ahead:
                self._read_files_from(op_hash)
            if state := self._read_ahead[op_hash].get(kwargs["path"]):
                if name_or_cls is Sha1File:
                    return state.sha1
                return name_or_cls().process([state.stat]) if state.stat else None
        return super().get_fact(name_or_cls, *args, **kwargs)

    def put_file(self, src: str | IO[str], *args: Untyped, **kwargs: Untyped) -> bool:
        if not (upload := self._running_upload()):
            return super().put_file(src, *args, **kwargs)
        with get_file_io(src) as file:
            content = file.read()
        self._uploaded_by = self.executing_op_hash
        succeeded, _output, _errors = self.shell.run(assets.replace_file(*upload), content)
        return succeeded

    def run_shell_command(
        self, command: StringCommand | str, *args: Untyped, **kwargs: Untyped
    ) -> tuple[bool, CommandOutput]:
        if upload := self._running_upload():
            dest, mode = upload
            done_by_put_file = [shlex.join(["mkdir", "-p", posixpath.dirname(dest)])]
            if self._uploaded_by == self.executing_op_hash:
                done_by_put_file.append(shlex.join(["chmod", mode, dest]))
            if str(command) in done_by_put_file:
                return True, CommandOutput([])
        return super().run_shell_command(command, *args, **kwargs)

    @cached_property
    def _file_operations(self) -> dict[str, queued.QueuedOperation]:
        """tpi's, by their hashes. This is first asked when all have been queued."""
        ours = {key: queued.operation(self, key) for key in self.op_hash_order if key not in self.team_operations}
        return {key: each for key, each in ours.items() if each.function in (*queued.UPLOADS, *_OTHER_FILE_OPERATIONS)}

    def _has_wrong_mode(self, upload: queued.QueuedOperation) -> bool:
        file, mode = self.get_fact(File, path=str(upload.arguments["dest"])), upload.arguments.get("mode")
        return bool(file and mode and file["mode"] != ensure_mode_int(str(mode)))

    def _running_upload(self) -> tuple[str, str] | None:
        """The path and the mode, while one of tpi's `files.put` or `files.template` runs."""
        operation = self._file_operations.get(self.executing_op_hash) if self.executing_op_hash else None
        if operation and operation.function in queued.UPLOADS and "mode" in operation.arguments:
            return str(operation.arguments["dest"]), str(operation.arguments["mode"])
        return None

    def _read_files_from(self, first: str) -> None:
        """Fetches the facts of this operation, and of the file operations that directly follow it."""
        targets: dict[str, str] = {}
        hashed = []
        for op_hash in self.op_hash_order[self.op_hash_order.index(first) :]:
            if not (operation := self._file_operations.get(op_hash)):
                break
            is_upload = operation.function in queued.UPLOADS
            path = _path(operation)
            if path in targets.values():
                break
            targets[op_hash] = path
            if is_upload:
                hashed.append(path)
        paths = list(dict.fromkeys([*targets.values(), *map(posixpath.dirname, targets.values())]))
        states = super().get_fact(FileStates, paths=paths, hashed=hashed)
        self._read_ahead |= dict.fromkeys(targets, states)


def _path(operation: queued.QueuedOperation) -> str:
    return str(operation.arguments["dest" if operation.function in queued.UPLOADS else "path"])


def _failing_on_node(operation: queued.QueuedOperation) -> Callable[[], Iterator[PyinfraCommand]]:
    """A file operation's commands, with one that fails and names the path in place of pyinfra's error."""

    @wraps(operation.commands)
    def commands() -> Iterator[PyinfraCommand]:
        try:
            yield from operation.commands()
        except OperationError as error:
            path = _path(operation)
            message = str(error) if path in str(error) else f"{path}: {error}"
            if operation.function in queued.UPLOADS and isinstance(error, OperationTypeError):
                message = f"{path} exists and is not a file"  # pyinfra's own text is about its arguments.
            yield Repair(f"echo {shlex.quote(message)} >&2; false", about=f"{path} was changed")

    return commands
