"""`tpi setup | init | env | schema | demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tpi.cli import provider_flags, terminal
from tpi.cli.options import Json
from tpi.workspace.folder import Workspace

app = typer.Typer()


@app.command()
def setup(
    local: provider_flags.SetUpLocal = True,
    kubernetes: provider_flags.SetUpKubernetes = False,
    json: Json = False,
) -> None:
    """Find or install what making clusters needs."""
    from tpi.lifecycle import setup as tools

    found = tools.setup(terminal.say, provider_flags.providers_to_set_up(local=local, kubernetes=kubernetes))
    if json:
        terminal.show_json(found)
    else:
        terminal.show_fields(found)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    backend: Annotated[
        str | None,
        typer.Option(metavar="URL|local", help="Where to keep Pulumi's state, such as s3://BUCKET."),
    ] = None,
    region: provider_flags.Region = None,
    json: Json = False,
) -> None:
    """Make a workspace: the folder for your stack files, to keep in git."""
    from tpi.workspace import scaffold

    workspace = Workspace.create(folder).remember()
    for line in scaffold.write(workspace):
        terminal.say(line)
    if backend:
        from tpi.workspace import shared_state

        shared_state.share(workspace, backend, region, terminal.say)
    if json:
        terminal.show_json({"workspace": str(workspace.root)})
    else:
        terminal.show(str(workspace.root))
        terminal.say("The workspace is ready. Next: `tpi setup`, and `tpi cluster create 1xH100 --name dev`.")


@app.command()
def env(
    fish: Annotated[bool, typer.Option("--fish", help="For `tpi env --fish | source`.")] = False,
    stack: Annotated[
        str | None, typer.Option(metavar="ID", help="For a stack whose state is still in an earlier backend.")
    ] = None,
    json: Json = False,
) -> None:
    """Print what plain `pulumi` needs here. Use it as: eval "$(tpi env)"."""
    from tpi.workspace import backend, shell, stacks

    workspace = Workspace.current().remember()
    found = stacks.read(workspace, stack).get(stack) if stack else None
    changes = shell.changes(workspace, found.earlier_backend if found else None)
    if not stack and backend.url(workspace) != (default := backend.default_url(workspace)):
        for left in stacks.read_at(workspace, default).values():
            if left.identity:
                terminal.say(f"The state of '{left.name}' is still on this machine. See `tpi state move`, or --stack.")
    if json:
        terminal.show_json(changes)
    else:
        typer.echo(shell.script(changes, fish=fish))


@app.command()
def schema(kind: Annotated[str, typer.Argument(metavar="stack|job|policy")]) -> None:
    """Print the JSON Schema of a file, for editors and agents."""
    from tpi.spec import schemas

    terminal.show_json(schemas.schema_for(kind))


@app.command()
def demo(
    folder: Annotated[Path, typer.Option("--dir", help="Where the example and its outputs go.")] = Path("tpi-demo"),
    json: Json = False,
) -> None:
    """Start a cluster on this machine, train a model on it, and pull the weights."""
    from tpi import demo as library

    pulled = library.run(folder, partial(terminal.write_bytes, err=json), terminal.TerminalReporter())
    if json:
        terminal.show_json(pulled)
    else:
        terminal.show("\n".join(f"{pulled['to']}/{path}" for path in pulled["files"]))
    name = library.CLUSTER
    terminal.say(
        f"The cluster is still up. Try `tpi ssh {name}` and `tpi job list`, then `tpi cluster destroy {name}`."
    )
