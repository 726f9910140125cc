"""`tpi me …`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpi.cli import terminal
from tpi.cli.options import Json, cluster_ids
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.lifecycle.me import ListedKey

app = typer.Typer(help="Show your identity, keys, workspace and backend.")
sshkey = typer.Typer(help="The keys of your accounts, in the workspace's files.", no_args_is_help=True)
app.add_typer(sshkey, name="sshkey")


@app.callback(invoke_without_command=True)
def show(context: typer.Context, json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    from tpi.lifecycle import me

    profile = me.describe(Workspace.current())
    if json:
        terminal.show_json(profile)
        return
    terminal.show_fields(
        {
            "User": profile["id"],
            "Keys": [f"{key['id']}  {key['source']}" for key in profile["keys"]] or "none",
            "Accounts": [
                f"{each['user']} on {each['cluster']}{' (admin)' if each['admin'] else ''}"
                for each in profile["accounts"]
            ],
            "Workspace": profile["workspace"],
            "Backend": profile["backend"],
            "Version": profile["version"],
        }
    )


def _show_keys(keys: "list[ListedKey]", json: bool) -> None:
    if json:
        terminal.show_json(keys)
    elif keys:
        rows = ((key["id"], key["status"], key["comment"], ", ".join(key["in"])) for key in keys)
        terminal.show_table(("ID", "STATUS", "COMMENT", "LISTED IN"), rows)
    else:
        terminal.say("No key is listed for you. Add one: `tpi me sshkey add ~/.ssh/id_ed25519.pub`.")


@sshkey.command()
def add(
    key: Annotated[str, typer.Argument(metavar="KEY", help="A .pub file, or its text.")],
    cluster: Annotated[
        list[str] | None,
        typer.Option("--cluster", "-c", autocompletion=cluster_ids, help="Also get an account on this."),
    ] = None,
    json: Json = False,
) -> None:
    """Add a key to your accounts and to the workspace's defaults."""
    from tpi.lifecycle import me

    _show_keys(me.add_key(Workspace.current(), key, cluster or [], terminal.say), json)


@sshkey.command("ls", hidden=True)
@sshkey.command("list")
def list_keys(json: Json = False) -> None:
    """List the keys of your accounts."""
    from tpi.lifecycle import me

    _show_keys(me.list_keys(Workspace.current()), json)


@sshkey.command("rm", hidden=True)
@sshkey.command()
def remove(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its id, comment, text or .pub file.")], json: Json = False
) -> None:
    """Take a key from your accounts and from the workspace's defaults."""
    from tpi.lifecycle import me

    _show_keys(me.remove_key(Workspace.current(), key, terminal.say), json)
