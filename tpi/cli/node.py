"""`tpi ssh`."""

import os
import sys
from typing import Annotated

import typer

from tpi.cli.options import node_names, shell_command
from tpi.errors import BadInput, NotFound, Unreachable
from tpi.workspace.folder import Workspace

app = typer.Typer()


@app.command()
def ssh(
    node: Annotated[
        str | None,
        typer.Argument(metavar="NODE", autocompletion=node_names, help="A node, or a cluster for its login node."),
    ] = None,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="One word is a shell command. Several keep their quoting."),
    ] = None,
    config: Annotated[
        bool, typer.Option("--config", help="Print a block for ~/.ssh/config, for that cluster or all of yours.")
    ] = False,
) -> None:
    """Open a shell on a node, or run a command there and exit with its status."""
    from tpi.clusters import known
    from tpi.jobs.client import route_to
    from tpi.remote import keys, session
    from tpi.remote.ssh import FAILED, JOB_VARIABLE

    if config:
        held = keys.held()
        clusters = [known.with_node(node)[0]] if node else known.refreshed(Workspace.current())
        if not (mine := [cluster for cluster in clusters if node or keys.opens(held, cluster)]):
            raise NotFound("You have no cluster that is up. See `tpi cluster list`.")
        typer.echo("\n".join(route_to(cluster).for_other_programs() for cluster in mine), nl=False)
        return
    if node is None:
        raise BadInput("Name a node or a cluster. `tpi cluster list --instances` shows them.")
    cluster, name = known.with_node(node)
    remote = [shell_command(command)] if command else []
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    route = route_to(cluster)
    try:
        options = session.reach(route, name)
    except Unreachable as error:
        error.exit_status = FAILED  # As ssh's own, so that it is not taken for the command's.
        raise
    if os.environ.get(JOB_VARIABLE):  # A shared connection passes on only the variables that its first ssh could send.
        options = ("-S", "none", f"-oSendEnv={JOB_VARIABLE}")
    os.execvp("ssh", route.command(name, *remote, options=("-t" if interactive else "-T", *options)))
