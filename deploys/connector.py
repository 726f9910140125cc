"""pyinfra over one root shell for each node, through OpenSSH.

pyinfra's own connector opens a channel and runs sudo for each command, which costs ten times as much, and
it would bring a second SSH implementation with its own handling of keys, agents and jump hosts.
"""

import base64
import contextlib
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from pyinfra.api import Host, State, StringCommand
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.util import get_file_io
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.util import CommandOutput, OutputLine, make_unix_command_for_host

from tpi.deploys import assets
from tpi.errors import TpiError, Unreachable
from tpi.remote import ssh

CONNECT_WITHIN = 60

Untyped = Any  # What pyinfra passes through to a connector, or has no type for.


class RootShell:
    """One `sh` that runs as root on a node, and is sent one command after another."""

    def __init__(self, route: ssh.Route, node: str) -> None:
        self.node = node
        self.failure = f"Configuring {node} failed."  # The most recent cause.
        self.is_lost = False  # Whether that is no failed command, but a connection that failed or dropped.
        self._route = route
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115

    def open(self) -> None:
        """Connects, and waits for a node that is still booting."""
        deadline = time.monotonic() + CONNECT_WITHIN
        while self._process is None:
            self._stderr.seek(0)
            self._stderr.truncate()
            command = self._route.command(self.node, "sudo", "-n", "sh")
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr)
            assert process.stdin
            assert process.stdout
            with contextlib.suppress(BrokenPipeError):  # ssh has ended, and its errors say why.
                process.stdin.write(assets.shell("connector/root-shell.sh").encode())
                process.stdin.flush()
            if b"tpi-ready\n" in iter(process.stdout.readline, b""):
                self._process, self.is_lost = process, False
                return
            error = self._lost(process)
            if not isinstance(error, Unreachable) or time.monotonic() > deadline:
                raise error
            time.sleep(0.5)

    @property
    def is_open(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def close(self) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
            self._process.wait()

    def _lost(self, process: subprocess.Popen[bytes]) -> TpiError:
        """Notes that the connection has ended, and gives the reason."""
        code = process.wait()
        self._stderr.seek(0)
        stderr = self._stderr.read().decode(errors="replace")
        error = self._route.failure(self.node, stderr)
        if code != ssh.FAILED and stderr.strip():
            error = TpiError(f"Cannot become root on {self.node}: {stderr.strip()}")
        self.failure, self.is_lost = str(error), True
        return error

    def run(self, command: str, stdin: bytes = b"") -> tuple[bool, bytes, bytes]:
        """Runs a command, in one round trip. Gives whether it succeeded, its output and its errors."""
        process = self._process
        assert process
        assert process.stdin
        assert process.stdout
        # printf is a part of the shell, so the input is in no command line.
        feed = f"printf %s {base64.b64encode(stdin).decode()} | base64 -d |" if stdin else "</dev/null"
        request = f'{feed} sh -c {shlex.quote(command)} >"$work/out" 2>"$work/err"; reply\n'
        try:
            process.stdin.write(request.encode())
            process.stdin.flush()
            code, *sizes = map(int, process.stdout.readline().split())
        except (BrokenPipeError, ValueError):
            self._lost(process)
            return False, b"", b""
        stdout, stderr = (process.stdout.read(size) for size in sizes)
        if code:
            last_lines = (stderr.strip() or stdout.strip()).decode(errors="replace").splitlines()[-8:]
            self.failure = f"Configuring {self.node} failed: " + ("\n".join(last_lines) or f"`{command[:200]}`")
        return code == 0, stdout, stderr


class Connector(BaseConnector):
    """What pyinfra calls to run a command or to move a file."""

    handles_execution = True

    def __init__(self, state: State, host: Host, shell: RootShell) -> None:
        super().__init__(state, host)
        self._shell = shell

    @staticmethod
    def make_names_data(name: str) -> Iterator[tuple[str, dict[str, Untyped], list[str]]]:
        yield name, {}, []

    def connect(self) -> None:
        try:
            self._shell.open()
        except TpiError as error:
            raise ConnectError(str(error)) from None

    def run_shell_command(
        self, command: StringCommand, *_: Untyped, **arguments: Untyped
    ) -> tuple[bool, CommandOutput]:
        for name in ("print_output", "print_input", "_timeout", "_get_pty", "_success_exit_codes"):
            arguments.pop(name, None)
        stdin = arguments.pop("_stdin", None) or ""
        full = make_unix_command_for_host(self.state, self.host, command, **arguments).get_raw_value()
        succeeded, *streams = self._shell.run(full, str(stdin).encode())
        lines = [
            OutputLine(name, line)
            for name, stream in zip(("stdout", "stderr"), streams, strict=True)
            for line in stream.decode(errors="replace").splitlines()
        ]
        return succeeded, CommandOutput(lines)

    def put_file(self, filename_or_io: Untyped, remote_filename: str, *_: Untyped, **arguments: Untyped) -> bool:
        """Replaces the file in one step, since daemons and other nodes may be reading it."""
        with get_file_io(filename_or_io) as file:
            content = file.read()
        command = assets.shell("connector/upload.sh", DEST=remote_filename)
        return self._shell.run(command, content.encode() if isinstance(content, str) else content)[0]

    def get_file(self, remote_filename: str, filename_or_io: Untyped, *_: Untyped, **arguments: Untyped) -> bool:
        succeeded, content, _errors = self._shell.run(f"cat {shlex.quote(remote_filename)}")
        if succeeded:
            with get_file_io(filename_or_io, "wb") as file:
                file.write(content)
        return succeeded
