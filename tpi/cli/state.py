"""`tpi state …`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tpi.cli import after_command, terminal
from tpi.cli.options import Json
from tpi.cli.provider_flags import Region
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.lifecycle.adopt import AdoptResult
    from tpi.lifecycle.state_move import MoveResult

app = typer.Typer(help="Move Pulumi's state, or rebuild it from what is up.", no_args_is_help=True)


def _report(results: "Sequence[MoveResult | AdoptResult]", json: bool) -> None:
    """Show what became of each stack, and exit 1 if any has failed."""
    if json:
        terminal.show_json(results)
    elif results:
        terminal.show_table(("STACK", "STATUS"), ((each["id"], each["status"]) for each in results))
    raise typer.Exit(1 if any(each["reason"] for each in results) else 0)


@app.command()
@after_command.only_reminds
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

    results = state_move.move(Workspace.current(), to, terminal.confirm, terminal.say, source=source, region=region)
    _report(results, json)


@app.command()
@after_command.only_reminds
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
