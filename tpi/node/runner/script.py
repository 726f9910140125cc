"""The bash that a worker runs. It tells the worker how far it is through one FIFO, and takes orders from another."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpi.formats import layout
from tpi.node.runner.frameworks import Run, Step

# Files in the worker's scratch folder:
MESSAGES, ORDERS = "said", "orders"  # The FIFOs from the shell, and to it.
STOP = "stop"  # Once this exists, the shell begins no further step.
LAUNCH = "launch"  # The steps from the launch on.

GO = "go"  # Any other order is a file to source.


def _evaluate(command: str) -> list[str]:
    """`eval` keeps one command's stray quote or syntax error from reaching into the next."""
    lines = [f"eval -- {shlex.quote(command)}", '__tpi_code=$?; [ "$__tpi_code" = 0 ] || exit "$__tpi_code"']
    if "\n" in command.strip():  # It stops at its first line that fails.
        return ["__tpi_flags=$-; set -e", *lines, "[[ $__tpi_flags = *e* ]] || set +e"]
    return lines


def whole(steps: list[Step], folder: Path, work: Path) -> str:
    """The script that runs these steps in `work`, and then those of LAUNCH, if the worker has written that by then."""
    messages, orders, launch = (shlex.quote(str(folder / name)) for name in (MESSAGES, ORDERS, LAUNCH))
    lines = [
        "set -o pipefail",
        f"umask {layout.USERS_UMASK:03o}",
        f'__tpi_say() {{ builtin echo "$1" >| {messages}; }}',
        '__tpi_wait() { __tpi_say "at $1"; while :; do',
        f"  IFS= builtin read -r __tpi_order < {orders} || exit 143",
        f'  [ "$__tpi_order" != {GO} ] || return 0; . "$__tpi_order"; done; }}',
        f'cd -- {shlex.quote(str(work))} && __tpi_say "shell $$" || exit',
    ]
    ending = [f"[ ! -e {launch} ] || . {launch}", '[ -z "$(builtin jobs -pr)" ] || __tpi_say unwaited']
    return "\n".join(lines) + "\n" + for_steps(steps, folder) + "\n".join(ending) + "\n"


def for_steps(steps: list[Step], folder: Path, start: int = 0) -> str:
    """The bash for the steps from `start` on, each of which first tells the worker its number."""
    stop, lines = shlex.quote(str(folder / STOP)), []
    for number, step in enumerate(steps[start:], start):
        lines += [f"[ ! -e {stop} ] || exit 143", f"__tpi_say 'step {number}'"]
        lines += _evaluate(step.command) if isinstance(step, Run) else [f"__tpi_wait {step}"]
    return "\n".join(lines) + "\n"


def export(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def export_defaults(variables: Mapping[str, str]) -> str:
    """Export those variables that the job has not set for itself."""
    return "".join(f'[ -n "${{{name}+set}}" ] || {export({name: value})}' for name, value in variables.items())


def unset(names: Iterable[str]) -> str:
    return "".join(f"unset {name}\n" for name in names)


def as_a_batch_script(shape: Mapping[str, str]) -> str:
    """Give the shell a batch script's variables, so that the job's srun does not copy the runner's own step."""
    names = ("NTASKS", "NPROCS", "NTASKS_PER_NODE", "CPUS_PER_TASK", "TRES_PER_TASK", "DISTRIBUTION", "MPI_TYPE")
    prefixed = '"${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}" "${!PET_@}"'
    inherited = " ".join(f"SLURM_{name}" for name in names)
    return f'unset {inherited} {prefixed}\nexport SLURM_SUBMIT_DIR="$PWD"\n{export(shape)}'


def spawn(number: int, command: str, variables: Mapping[str, str]) -> str:
    """Start a rank or replica in a process group of its own, with all that the commands before it have set up."""
    inner = export(variables) + "\n".join(_evaluate(command))
    return (
        f'set -m\n{{ set +em; (\n{inner}\n); __tpi_say "ended {number} $?"; }} &\n'
        f'set +m; disown $!; __tpi_say "started {number} $!"\n'
    )
