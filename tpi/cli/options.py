"""Options and arguments that several commands share, with their completions."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from tpi.errors import BadInput, TpiError

if TYPE_CHECKING:
    from tpi.spec.reading import Values


def _completing(candidates: Callable[[], list[str]]) -> Callable[[str], list[str]]:
    """Completions come from this machine's files alone, and never fail."""

    def complete(incomplete: str) -> list[str]:
        try:
            return [name for name in candidates() if name.startswith(incomplete)]
        except (TpiError, OSError):  # The command itself says why, and a shell has no place for a message.
            return []

    return complete


@_completing
def cluster_ids() -> list[str]:
    from tpi.clusters import known
    from tpi.workspace.folder import Workspace

    workspace = Workspace.current()
    return sorted({*workspace.cluster_ids(), *(cluster.id for cluster in known.cached(workspace))})


@_completing
def storage_ids() -> list[str]:
    from tpi.workspace.folder import Workspace

    return Workspace.current().storage_ids()


@_completing
def node_names() -> list[str]:
    from tpi.clusters import known
    from tpi.workspace.folder import Workspace

    return [node.name for cluster in known.cached(Workspace.current()) for node in cluster.nodes]


@_completing
def job_ids() -> list[str]:
    from tpi.jobs import index

    return index.recent()


@_completing
def template_names() -> list[str]:
    from tpi.jobs import template

    return [found["id"] for found in template.list_templates()]


@_completing
def instance_types() -> list[str]:
    from tpi.spec.catalog import NAMES

    return list(NAMES)


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Wait = Annotated[bool, typer.Option("--wait", hidden=True)]  # These commands always wait; `tp` has to be told to.
ClusterId = Annotated[str, typer.Argument(metavar="CLUSTER", autocompletion=cluster_ids, show_default=False)]
OptionalClusterId = Annotated[
    str | None, typer.Argument(metavar="[CLUSTER]", autocompletion=cluster_ids, show_default=False)
]
JobId = Annotated[str, typer.Argument(metavar="ID", autocompletion=job_ids, show_default=False)]
StorageId = Annotated[str, typer.Argument(metavar="STORAGE", autocompletion=storage_ids, show_default=False)]
NodeName = Annotated[str, typer.Argument(metavar="NODE", autocompletion=node_names, show_default=False)]
DisplayName = Annotated[str | None, typer.Option("--name", help="The display name. The id stays.")]
Protect = Annotated[bool, typer.Option("--deletion-protection", help="Refuse to destroy it.")]
Protection = Annotated[
    str | None, typer.Option("--deletion-protection", metavar="true|false", help="Whether to refuse to destroy it.")
]
NoApply = Annotated[bool, typer.Option("--no-apply", help="Only write the stack file, for a pull request.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the estimate.")]
IncludeDestroyed = Annotated[bool, typer.Option("--all", "-a", help="Include what has been destroyed.")]


def given(**values: object) -> "Values":
    """The options that were not left out."""
    return {key: value for key, value in values.items() if value is not None}


def parse_duration(flag: str, text: str) -> int:
    """The seconds of a value such as 2h."""
    from tpi.durations import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise BadInput(f"{flag} {text}: {error}") from None


def parse_protection(text: str | None) -> bool | None:
    if text is not None and text.lower() not in ("true", "false"):
        raise BadInput(f"--deletion-protection {text}: expected true or false.")
    return None if text is None else text.lower() == "true"


def shell_command(arguments: list[str]) -> str:
    """What follows `--`, for a shell. One argument is a shell command already, and several keep their quoting."""
    return arguments[0] if len(arguments) == 1 else shlex.join(arguments)
