"""`tpi cluster drain | resume | reboot | replace | accept-drift`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpi.cli import after_command, cluster_view, provider_flags, terminal
from tpi.cli.options import ClusterId, Json, NodeName
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.lifecycle.node_repair import NodeResult

app = typer.Typer()

WaitForJobs = Annotated[bool, typer.Option("--wait", help="Wait for the node's jobs to end.")]
Force = Annotated[bool, typer.Option("--force", help="Even if that kills jobs.")]


def _show(node: "NodeResult", json: bool) -> None:
    if json:
        terminal.show_json(node)
    else:
        terminal.show(f"{node['name']}  {node['status']}  {cluster_view.slurm_state(node.get('slurm'))}".rstrip())


@app.command()
@after_command.changes_stacks
def drain(
    node: NodeName,
    reason: Annotated[str | None, typer.Option(help="Shown by `tpi cluster info` and sinfo.")] = None,
    wait: WaitForJobs = False,
    json: Json = False,
) -> None:
    """Give a node no new jobs until it is resumed."""
    from tpi.lifecycle import node_repair

    _show(node_repair.drain(Workspace.current(), node, terminal.say, reason=reason, wait=wait), json)


@app.command()
@after_command.changes_stacks
def resume(node: NodeName, json: Json = False) -> None:
    """Let a drained node take jobs again."""
    from tpi.lifecycle import node_repair

    _show(node_repair.resume(Workspace.current(), node), json)


@app.command()
@after_command.changes_stacks
def reboot(node: NodeName, wait: WaitForJobs = False, force: Force = False, json: Json = False) -> None:
    """Restart an idle node, and wait until it is back."""
    from tpi.lifecycle import node_repair

    _show(node_repair.reboot(Workspace.current(), node, terminal.say, wait=wait, force=force), json)


@app.command()
@after_command.changes_stacks
def replace(
    node: NodeName,
    host: provider_flags.ReplacementHost = None,
    wait: WaitForJobs = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Put a fresh machine in an idle node's place. Homes and jobs stay."""
    from tpi.lifecycle import node_repair

    _show(node_repair.replace(Workspace.current(), node, terminal.say, host=host, wait=wait, force=force), json)


@app.command()
@after_command.changes_stacks
def accept_drift(cluster: ClusterId, json: Json = False) -> None:
    """Keep the accounts, keys, groups, sudo and sshd settings that were added by hand. Lists them, and asks."""
    from tpi.lifecycle import drift

    accepted = drift.accept(Workspace.current(), cluster, terminal.confirm)
    if json:
        terminal.show_json(accepted)
    else:
        terminal.show("\n".join(f"Kept: {line}" for line in accepted) or "No access has been granted by hand.")
