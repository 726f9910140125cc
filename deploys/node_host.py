"""pyinfra's `Host`, made so that its stock file operations are quick and atomic in tpi's deploys.

As they come, `files.put` and `files.template` take three round trips to find that nothing has to change, and five or
six to write a file, which is in place before it has its mode. Here file operations that follow each other share one
round trip for their facts, and a file is written, with its folder and its mode, in one more.

Facts are never read past another kind of operation, which might change the files or mount a volume over them. A team's
own operations may depend on each other in any way, so they are left as pyinfra has them.
"""

import posixpath
import shlex
from functools import cached_property
from typing import IO

from pyinfra.api import Host, Inventory, State, StringCommand
from pyinfra.api.util import get_file_io
from pyinfra.connectors.util import CommandOutput
from pyinfra.facts.files import Directory, File, Link, Sha1File
from pyinfra.operations import files

from tpi.deploys import assets, queued
from tpi.deploys.connector import Connector, RootShell, Untyped
from tpi.deploys.facts.files import FileState, FileStates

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

    def get_fact(self, name_or_cls: Untyped, *args: Untyped, **kwargs: Untyped) -> Untyped:
        op_hash = self.current_op_hash
        if op_hash and name_or_cls in (File, Directory, Link, Sha1File) and op_hash in self._file_operations:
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
        """tpi's, by their hashes. This is first asked as an operation runs, when all have been queued."""
        ours = {key: queued.operation(self, key) for key in self.op_hash_order if key not in self.team_operations}
        return {key: each for key, each in ours.items() if each.function in (*queued.UPLOADS, *_OTHER_FILE_OPERATIONS)}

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
            path = str(operation.arguments["dest" if is_upload else "path"])
            if path in targets.values():
                break
            targets[op_hash] = path
            if is_upload:
                hashed.append(path)
        paths = list(dict.fromkeys([*targets.values(), *map(posixpath.dirname, targets.values())]))
        states = super().get_fact(FileStates, paths=paths, hashed=hashed)
        self._read_ahead |= dict.fromkeys(targets, states)
