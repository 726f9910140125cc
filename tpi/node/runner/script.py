"""The bash that a worker runs. It tells the worker how far it is through one FIFO, and takes orders from another."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpi.formats import layout
from tpi.node.runner.frameworks import Run

SAID, ORDERS, STOP, LAUNCH = "said", "orders", "stop", "launch"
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
    """It goes on with the file LAUNCH, if the worker has written one by then."""
    said, orders, launch = (shlex.quote(str(folder / name)) for name in (SAID, ORDERS, LAUNCH))
    lines = [
        "set -o pipefail",
        f"umask {layout.USERS_UMASK:03o}",
        f'__tpi_say() {{ builtin echo "$1" >| {said}; }}',
        '__tpi_wait() { __tpi_say "at $1"; while :; do',
        f"  IFS= builtin read -r __tpi_order < {orders} || exit 143",
        f'  [ "$__tpi_order" != {GO} ] || return 0; . "$__tpi_order"; done; }}',
        f'cd -- {shlex.quote(str(work))} && __tpi_say "shell $$" || exit',
    ]
    ending = [f"[ ! -e {launch} ] || . {launch}", '[ -z "$(builtin jobs -pr)" ] || __tpi_say unwaited']
    return "\n".join(lines) + "\n" + of_steps(steps, folder) + "\n".join(ending) + "\n"


def of_steps(steps: list[Run | str], folder: Path, start: int = 0) -> str:
    stop, lines = shlex.quote(str(folder / STOP)), []
    for number, step in enumerate(steps[start:], start):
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


def as_a_batch_script(shape: Mapping[str, str]) -> str:
    """The shell is a task of the runner's own step, and the job's srun must not copy that step's shape."""
    names = ("NTASKS", "NPROCS", "NTASKS_PER_NODE", "CPUS_PER_TASK", "TRES_PER_TASK", "DISTRIBUTION", "MPI_TYPE")
    prefixed = '"${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}" "${!PET_@}"'
    inherited = " ".join(f"SLURM_{name}" for name in names)
    return f'unset {inherited} {prefixed}\nexport SLURM_SUBMIT_DIR="$PWD"\n{export(shape)}'


def spawn(number: int, command: str, variables: Mapping[str, str]) -> str:
    """Start a process group of its own, with all that the commands before it have set up."""
    inner = export(variables) + "\n".join(_evaluate(command))
    return (
        f'set -m\n{{ set +em; (\n{inner}\n); __tpi_say "ended {number} $?"; }} &\n'
        f'set +m; disown $!; __tpi_say "started {number} $!"\n'
    )
