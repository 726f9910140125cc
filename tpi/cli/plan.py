"""`tpi plan` and `tpi apply`."""

from typing import Annotated

import typer

from tpi.cli import after_command, terminal
from tpi.cli.options import Json
from tpi.errors import BadInput
from tpi.workspace.folder import Workspace

app = typer.Typer()

Stacks = Annotated[list[str] | None, typer.Argument(metavar="[STACK]...", help="By default, all.")]

_DETAILED_EXIT_STATUS = {"UNCHANGED": 0, "CHANGED": 3, "REFUSED": 4}


@app.command()
def plan(
    stacks: Stacks = None,
    base: Annotated[
        str | None, typer.Option(metavar="REV", help="Compare with this commit, and need no state or credentials.")
    ] = None,
    with_state: Annotated[
        bool, typer.Option("--with-state", help="With --base: compare stacks with the state, and the policy with REV.")
    ] = False,
    form: Annotated[
        str, typer.Option("--format", metavar="text|markdown|json", help="Markdown suits a pull request.")
    ] = "text",
    drift: Annotated[bool, typer.Option("--drift", help="Also find what was changed by hand, on nodes too.")] = False,
    detailed: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 0 for no change, 3 for changes and 4 for refused.")
    ] = False,
    json: Json = False,
) -> None:
    """Show what the stack files would change: cost, machines, data, jobs and access. Changes nothing."""
    from tpi.plan import build, render

    if form not in ("text", "markdown", "json"):
        raise BadInput(f"--format {form}: expected text, markdown or json.")
    if base == "":
        raise BadInput("--base is empty.")
    made = build.plan(Workspace.current(), stacks or (), base=base, with_state=with_state, drift=drift)
    if json or form == "json":
        terminal.show_json(made)
    else:
        typer.echo(render.as_markdown(made) if form == "markdown" else render.as_text(made))
    if detailed:
        raise typer.Exit(_DETAILED_EXIT_STATUS[made["status"]])
    raise typer.Exit(1 if made["status"] == "REFUSED" else 0)


@app.command()
@after_command.changes_stacks
def apply(
    stacks: Stacks = None,
    base: Annotated[
        str | None, typer.Option(metavar="REV", help="Create only the stacks whose files are new since this commit.")
    ] = None,
    from_ci: Annotated[
        bool, typer.Option("--from-ci", help="Require a shared backend, and skip `local` stacks.")
    ] = False,
    json: Json = False,
) -> None:
    """Apply the stack files that differ, in dependency order. What was destroyed or stopped stays so. Asks first."""
    from tpi.plan import apply as library

    results = library.apply(
        Workspace.current(), stacks or (), terminal.confirm, terminal.say, base=base, from_ci=from_ci
    )
    if json:
        terminal.show_json(results)
    elif results:
        terminal.show_table(("STACK", "STATUS"), ((each["id"], each["status"]) for each in results))
    raise typer.Exit(1 if any(each["status"] == library.FAILED for each in results) else 0)
