"""The bash that a worker runs. It tells the worker how far it is through one FIFO, and takes orders from another."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpi.node.run.launch import Run

SAID, ORDERS, STOP = "said", "orders", "stop"
GO = "go"  # Any other order is a file to source.


def _evaluate(command: str) -> list[str]:
    """`eval` keeps one command's stray quote or syntax error from reaching into the next."""
    several_lines = "\n" in command.strip()
    return [
        *(["__tpi_flags=$-; set -e"] if several_lines else []),
        f"eval -- {shlex.quote(command)}",
        '__tpi_code=$?; [ "$__tpi_code" = 0 ] || exit "$__tpi_code"',
        *(["[[ $__tpi_flags = *e* ]] || set +e"] if several_lines else []),
    ]


def whole(steps: list[Run | str], folder: Path, work: Path) -> str:
    said, orders, stop = (shlex.quote(str(folder / name)) for name in (SAID, ORDERS, STOP))
    lines = [
        "set -o pipefail",
        f'__tpi_say() {{ builtin echo "$1" >| {said}; }}',
        '__tpi_wait() { __tpi_say "at $1"; while :; do',
        f"  IFS= builtin read -r __tpi_order < {orders} || exit 143",
        f'  [ "$__tpi_order" != {GO} ] || return 0; . "$__tpi_order"; done; }}',
        f'cd -- {shlex.quote(str(work))} && __tpi_say "shell $$" || exit',
    ]
    for number, step in enumerate(steps):
        lines += [f"[ ! -e {stop} ] || exit 143", f"__tpi_say 'step {number}'"]
        lines += _evaluate(step.command) if isinstance(step, Run) else [f"__tpi_wait {step}"]
    return "\n".join(lines) + "\n"


def export(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def offer(variables: Mapping[str, str]) -> str:
    """What the job has set for itself stays."""
    return "".join(f'[ -n "${{{name}+set}}" ] || {export({name: value})}' for name, value in variables.items())


def unset(names: Iterable[str]) -> str:
    return "".join(f"unset {name}\n" for name in names)


def spawn(number: int, command: str, variables: Mapping[str, str]) -> str:
    """Start a process group of its own, with all that the commands before it have set up."""
    inner = export(variables) + "\n".join(_evaluate(command))
    return (
        f'set -m\n{{ set +em; (\n{inner}\n); __tpi_say "ended {number} $?"; }} &\n'
        f'set +m; disown $!; __tpi_say "started {number} $!"\n'
    )
