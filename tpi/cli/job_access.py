"""`tpi job exec` and `tpi job forward`."""

import os
import re
import sys
from typing import Annotated

import typer

from tpi.cli import after_command, job_view, terminal
from tpi.cli.options import JobId, Json, shell_command
from tpi.errors import BadInput

app = typer.Typer()


@app.command("exec")
@after_command.only_reminds
def execute(
    job_id: JobId,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="One word is a shell command. Several keep their quoting."),
    ] = None,
    worker: Annotated[int, typer.Option(min=0, metavar="N", help="On this worker, from 0.")] = 0,
) -> None:
    """Open a shell inside a running job, or run a command there and exit with its status."""
    from tpi.jobs import job_exec

    script = shell_command(command) if command else None
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    line = job_exec.command_line(
        job_id, script, worker=worker, terminal=interactive, reporter=terminal.TerminalReporter()
    )
    os.execvp(line[0], line)


def _port(text: str) -> tuple[int, int]:
    """The job's port, and this machine's."""
    match = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", text, re.A)
    if not match or not 0 < int(match[2]) <= 65535 or int(match[1] or 0) > 65535:
        raise BadInput(f"'{text}': expected a port such as 8000, or LOCAL:PORT such as 9000:8000.")
    return int(match[2]), int(match[1] or match[2])


@app.command()
@after_command.only_reminds
def forward(
    job_id: JobId,
    ports: Annotated[
        list[str] | None, typer.Argument(metavar="[[LOCAL:]PORT]...", help="By default, the job's `ports`.")
    ] = None,
    worker: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only to this worker, from 0.")] = None,
    json: Json = False,
) -> None:
    """Bring a running job's ports to localhost, until Ctrl-C or the job's end."""
    from tpi.jobs import forward as library

    def show(local: dict[int, int]) -> None:
        if json:
            terminal.show_json([{"port": port, "address": f"127.0.0.1:{here}"} for port, here in local.items()])
            return
        for port, here in local.items():
            terminal.show(f"127.0.0.1:{here} -> port {port} of {job_id}")

    wanted, reporter = dict(map(_port, ports or ())), terminal.TerminalReporter()
    job_view.say_outcome(library.forward(job_id, wanted, worker=worker, on_ready=show, reporter=reporter))
