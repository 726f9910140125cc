"""The entry point: global switches, and the one place where errors become messages."""

import gc
import os
import sys
from typing import Annotated

import typer

from tpi import __version__
from tpi.cli import after_command
from tpi.cli.commands import Commands
from tpi.errors import TpiError

_ANYWHERE = ("--no-input", "--debug")

app = typer.Typer(
    cls=Commands,
    help="A team's own GPU cloud, as code.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"tpi {__version__}")
        raise typer.Exit


@app.callback()
def _switches(
    no_input: Annotated[
        bool, typer.Option("--no-input", help="Answer yes to confirmations. Never overrides a protection.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", "-v", callback=_version, is_eager=True, help="Show tpi's version.")
    ] = False,
) -> None:
    from tpi.cli import terminal

    terminal.switches.no_input, terminal.switches.debug = no_input, debug
    if debug:
        os.environ["TPI_DEBUG"] = "1"


def hoist_switches(arguments: list[str]) -> list[str]:
    """Move the global switches to the front, from anywhere before `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return sorted(arguments[:end], key=lambda argument: argument not in _ANYWHERE) + arguments[end:]


def main() -> None:
    gc.set_threshold(100_000)  # Python's own, 700, has it search for garbage all through the imports and long lists.
    arguments = hoist_switches(sys.argv[1:])
    try:
        _run(arguments)
    except SystemExit as ending:
        after_command.see_to_teardowns(arguments, ending.code)
        after_command.see_to_state(arguments, ending.code)
        raise


def _run(arguments: list[str]) -> None:
    try:
        app(arguments, prog_name="tpi")
    except Exception as error:
        from tpi.cli import terminal

        if terminal.switches.debug:
            raise
        if isinstance(error, TpiError):
            message = str(error)
        elif isinstance(error, OSError):
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        else:
            message = f"tpi has a bug: {error!r}. --debug shows where."
        terminal.complain("error", "red", message)
        sys.exit(error.exit_status if isinstance(error, TpiError) else 1)
