"""The top-level commands. Only the one that is run gets loaded, since building all of them would double the start."""

import copy
import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup
from typer.models import CommandInfo

if TYPE_CHECKING:
    from typer._click import Command, Context


class Listed(NamedTuple):
    about: str  # Its line in `tpi --help`.
    module: str  # In this package.
    app: str = "app"  # The module's Typer that has it.


COMMANDS = {
    "job": Listed("Push jobs, follow them, and pull their outputs.", "job"),
    "cluster": Listed("Create, change and destroy clusters.", "cluster"),
    "storage": Listed("Shared volumes and buckets, which outlive clusters.", "storage"),
    "ssh": Listed("Open a shell on a node, or run a command there.", "node"),
    "dashboard": Listed("Serve a web page of jobs, clusters and storage.", "dashboard"),
    "doctor": Listed("Check this machine and its clusters.", "doctor"),
    "cost": Listed("Report what clusters and storage have cost so far.", "cost"),
    "catalog": Listed("List the instance types of each provider.", "catalog"),
    "plan": Listed("Show what the stack files would change.", "plan"),
    "apply": Listed("Apply the stack files that differ.", "plan"),
    "github": Listed("Keep the workflow's key from unreviewed branches.", "github"),
    "me": Listed("Show your identity, keys, workspace and backend.", "me"),
    "network": Listed("The networks that clusters and volumes on AWS are in.", "network"),
    "state": Listed("Move Pulumi's state, or rebuild it from what is up.", "state"),
    "image": Listed("The image that nodes boot on Kubernetes.", "kubernetes", "images"),
    "kubernetes": Listed("Prepare a namespace of Kubernetes.", "kubernetes"),
    "setup": Listed("Find or install what making clusters needs.", "workspace"),
    "init": Listed("Make a workspace, the folder for your stack files.", "workspace"),
    "env": Listed("Print what plain `pulumi` needs here.", "workspace"),
    "schema": Listed("Print the JSON Schema of a file.", "workspace"),
    "demo": Listed("Train a model on a cluster on this machine.", "workspace"),
}


def load(name: str, subcommand: str | None = None) -> "Command":
    """Import and build one command. An app with a help text is a group of commands. Any other has top-level ones.

    If the group has this `subcommand`, it gets no other, since each flag takes a while to build.
    """
    listed = COMMANDS[name]
    app: typer.Typer = getattr(importlib.import_module(f"tpi.cli.{listed.module}"), listed.app)
    is_group = isinstance(app.info.help, str)
    if is_group and (named := [info for info in app.registered_commands if _name_of(info) == subcommand]):
        app = copy.copy(app)
        app.registered_commands, app.registered_groups = named, []
    top = typer.Typer(rich_markup_mode=None)
    top.add_typer(app, name=name if is_group else None)
    return typer.main.get_group(top).commands[name]


def _name_of(info: CommandInfo) -> str:
    assert info.callback
    return info.name or typer.main.get_command_name(info.callback.__name__)


class Commands(TyperGroup):
    """The `tpi` command. For its help it has a stub of each subcommand, which is replaced as that one is run."""

    def __init__(self, **settings: Any) -> None:  # They are Typer's own, and only passed on.
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name, help=listed.about) for name, listed in COMMANDS.items()}

    def resolve_command(self, ctx: "Context", args: list[str]) -> "tuple[str | None, Command | None, list[str]]":
        if args[0] in COMMANDS:
            # Completion offers all that begin as the last word does.
            self.commands[args[0]] = load(args[0]) if ctx.resilient_parsing else load(*args[:2])
        return super().resolve_command(ctx, args)
