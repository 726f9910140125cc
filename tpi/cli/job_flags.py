"""The flags of `tpi job push` and `tpi job rerun` that override a job's keys."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tpi.errors import BadInput

Listen = Annotated[bool, typer.Option("--listen", help="Then follow the log until the job ends.")]

# The values stay text here, since the job file's rules read them.
_SINGLE = {
    "gpus": ("N", "GPUs on each node."),
    "cpus": ("N", "Cores on each node."),
    "memory": ("SIZE", "Memory on each node, such as 64GB."),
    "nodes": ("N[-M]", "Nodes, or a range of them."),
    "framework": ("NAME", "simple, pytorch, mpi, ray, tensorflow or deployment."),
    "image": ("IMAGE", "A registry's image, an archive or a preset."),
    "priority": ("1-6", "6 goes first."),
    "time_limit": ("TIME", "Such as 90m or 2h."),
    "retries": ("N", "How often to run it again."),
    "title": ("TEXT", "For finding it again."),
}
_REPEATED = {
    "env": ("--env", "NAME=VALUE", "Set a variable. Repeatable."),
    "secrets": ("--secret", "NAME", "Pass on a variable of yours as a secret. Repeatable."),
    "tags": ("--tag", "TAG", "In place of the job's tags. Repeatable."),
    "outputs": ("--output", "PATTERN", "In place of the job's outputs. Repeatable."),
    "after": ("--after", "ID", "Wait until this job or sweep has completed. Repeatable."),
}


def _variables(pairs: list[str]) -> dict[str, str]:
    if bare := next((pair for pair in pairs if "=" not in pair), None):
        raise BadInput(f"--env {bare}: expected NAME=VALUE. For a value from your environment, use --secret.")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def with_overrides(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these flags. Those that are used reach it as `**overrides`, under their job keys."""
    flags = {key: Annotated[str | None, typer.Option(metavar=m, help=h)] for key, (m, h) in _SINGLE.items()}
    flags |= {
        key: Annotated[list[str] | None, typer.Option(f, metavar=m, help=h)] for key, (f, m, h) in _REPEATED.items()
    }

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        used = {key: value for key, value in arguments.items() if key not in flags or value is not None}
        command(**used | ({"env": _variables(used["env"])} if "env" in used else {}))

    *parameters, _ = inspect.signature(command).parameters.values()
    parameters += [
        inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flags[k]) for k in flags
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
