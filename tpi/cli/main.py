"""The entry point: global switches, and the one place where errors become messages."""

import gc
import itertools
import os
import sys
from typing import Annotated

import typer

from tpi import __version__
from tpi.cli import after_command, terminal
from tpi.cli.commands import Commands
from tpi.errors import TpiError

_ANYWHERE = ("--no-input", "--debug")
_HELP = ["-h", "--help"]
_FIRST_VERBS: dict[tuple[str, ...], str] = {("job", "push"): "push", ("job", "pull"): "outputs"}

app = typer.Typer(
    cls=Commands,
    help="A team's own GPU cloud, as code.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": _HELP},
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
    terminal.switches.no_input = no_input
    terminal.switches.debug = debug
    if debug:
        os.environ["TPI_DEBUG"] = "1"  # For the processes that Pulumi starts.


def _before_double_dash(arguments: list[str]) -> list[str]:
    return list(itertools.takewhile(lambda argument: argument != "--", arguments))


def hoist_switches(arguments: list[str]) -> list[str]:
    """Move the global switches to the front, from anywhere before `--`."""
    own = _before_double_dash(arguments)
    return sorted(own, key=lambda argument: argument not in _ANYWHERE) + arguments[len(own) :]


def main() -> None:
    gc.set_threshold(100_000)  # Python's own, 700, has it search for garbage all through the imports and long lists.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Or it reads every installed package's metadata.
    arguments = hoist_switches(sys.argv[1:])
    own = set(_before_double_dash(arguments))
    if own.isdisjoint(_HELP):  # Help logs nothing, and comes sooner without `logging`.
        from tpi.cli import logs

        command = tuple(argument for argument in arguments if argument not in _ANYWHERE)[:2]
        if verb := _FIRST_VERBS.get(command):
            from tpi.remote import head_start

            head_start.guess(verb)
        logs.set_up(debug="--debug" in own)
    try:
        _run(arguments)
    except SystemExit as ending:
        after_command.run(ending.code)
        gc.freeze()  # Or Python, as it exits, searches all that was imported for garbage several times.
        raise


def _run(arguments: list[str]) -> None:
    try:
        app(arguments, prog_name="tpi")
    except Exception as error:
        if terminal.switches.debug:
            raise
        terminal.error(_message_for(error))
        sys.exit(error.exit_status if isinstance(error, TpiError) else 1)


def _message_for(error: Exception) -> str:
    if isinstance(error, TpiError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    return f"tpi has a bug: {error!r}. --debug shows where."
