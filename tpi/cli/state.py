"""`tpi state …`."""

import sys
from typing import Annotated, Any

import typer

from tpi import text
from tpi.cli import terminal
from tpi.cli.options import Json, Region
from tpi.errors import TpiError
from tpi.files import read_or_nothing, write_if_changed
from tpi.formats.providers import traits_of
from tpi.workspace.folder import Workspace

app = typer.Typer(help="Move Pulumi's state, or rebuild it from what is up.", no_args_is_help=True)


def _report(results: list[dict[str, Any]], json: bool) -> None:
    if json:
        terminal.show_json(results)
    elif results:
        terminal.show_table(("STACK", "STATUS"), ((each["id"], each["status"]) for each in results))
    raise typer.Exit(any(each["reason"] for each in results))


@app.command()
def move(
    to: Annotated[
        str | None,
        typer.Argument(metavar="[URL|local]", help="By default the workspace's backend, or a new bucket of its own."),
    ] = None,
    source: Annotated[str | None, typer.Option("--from", metavar="URL", help="Also bring the stacks in here.")] = None,
    region: Region = None,
    json: Json = False,
) -> None:
    """Move the state of stacks that are up to another backend. Asks first. Run it again to resume."""
    from tpi.lifecycle import state_move

    _report(
        state_move.move(Workspace.current(), to, terminal.confirm, terminal.say, source=source, region=region), json
    )


@app.command()
def adopt(
    stacks: Annotated[
        list[str] | None, typer.Argument(metavar="[STACK]...", help="By default, all that are ORPHANED.")
    ] = None,
    take: Annotated[bool, typer.Option("--take", help="Even if another state has it, or may have.")] = False,
    uuids: Annotated[
        list[str] | None, typer.Option("--uuid", metavar="UUID", help="Which one, if several have its name.")
    ] = None,
    json: Json = False,
) -> None:
    """Take back clusters, storage and networks whose state is lost, by their labels. Asks first."""
    from tpi.lifecycle import adopt as library

    workspace = Workspace.current()
    _report(library.adopt(workspace, stacks or (), terminal.confirm, terminal.say, take=take, uuids=uuids or ()), json)


def offer_to_move() -> None:
    """After a change, ask someone at a terminal about state that is left behind. A no holds for those stacks."""
    if terminal.switches.no_input or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    from tpi.lifecycle import state_move
    from tpi.workspace import backend, stacks

    def ask(question: str) -> None:
        if not typer.confirm(text.printable(question), err=True):
            write_if_changed(declined, " ".join(left))
            raise TpiError("Nothing was moved. `tpi state move` does it later.")

    try:
        workspace = Workspace.current()
        declined, unchosen = workspace.state_folder() / "move-declined", backend.is_unchosen(workspace)
        up = (stack for stack in stacks.read(workspace).values() if stack.identity)
        left = [
            each.name for each in up if each.elsewhere or (unchosen and traits_of(each.identity["provider"]).billed)
        ]
        if set(left) - set(read_or_nothing(declined).split()):
            state_move.move(workspace, None, ask, terminal.say, source=None, region=None)
    except TpiError as error:
        terminal.say(str(error))
    except typer.Abort:
        terminal.say("")
