"""`tpi network …`."""

from typing import Annotated

import typer

from tpi.cli import after_command, options, provider_flags, terminal
from tpi.cli.options import Json
from tpi.errors import BadInput
from tpi.workspace.folder import Workspace

app = typer.Typer(help="The networks that clusters and volumes on AWS are in.", no_args_is_help=True)


@app.command()
@after_command.changes_stacks
def create(
    region: provider_flags.Region = None,
    name: Annotated[str | None, typer.Option("--name", metavar="ID", help="[default: aws-REGION]")] = None,
    json: Json = False,
) -> None:
    """Bring up a network. `tpi cluster create` does this by itself."""
    from tpi import providers
    from tpi.lifecycle import networks
    from tpi.spec import network

    if not (name or region):
        raise BadInput("Give --region for a new network, or --name for one that has a stack file.")
    usual = providers.get(network.PROVIDER).usual_network(region) if region else ""
    workspace = Workspace.current()
    file = networks.plan(workspace, name or usual, region)
    terminal.confirm(f"{networks.cost(file)}\nBring it up?")
    created = networks.bring_up(workspace, file, terminal.say)
    if json:
        terminal.show_json(created)


@app.command("ls", hidden=True)
@app.command("list")
@after_command.only_reminds
def list_networks(destroyed: options.IncludeDestroyed = False, json: Json = False) -> None:
    """List the workspace's networks, and what is in each."""
    from tpi import providers
    from tpi.clusters import networks
    from tpi.clusters.status import DESTROYED
    from tpi.spec import network

    found = [n for n in networks.list_networks(Workspace.current()) if destroyed or n["status"] != DESTROYED]
    if json:
        terminal.show_json(found)
    elif found:
        cost = f"${providers.get(network.PROVIDER).pricing.network_per_month:.0f}/month"
        rows = (
            (n["id"], n["status"], n["region"], n["vpc"], cost if n["nat"] else None, ",".join(n["used_by"]))
            for n in found
        )
        terminal.show_table(("ID", "STATUS", "REGION", "VPC", "COST", "USED BY"), rows)
        terminal.warn_of(found)
    else:
        terminal.say("There are no networks. The first cluster or volume in an AWS region makes one.")


@app.command("rm", hidden=True)
@app.command()
@after_command.changes_stacks
def destroy(network: Annotated[str, typer.Argument(metavar="NETWORK")], json: Json = False) -> None:
    """Delete a network that nothing is in. Asks first."""
    from tpi.lifecycle import networks

    gone = networks.destroy(Workspace.current(), network, terminal.confirm, terminal.say)
    if json:
        terminal.show_json(gone)
