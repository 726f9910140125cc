"""The bash that a worker runs. It tells the worker how far it is through one FIFO, and takes orders from another."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpi.formats import layout
from tpi.node.runner.frameworks import Process, Run, Step

# Files in the worker's scratch folder:
MESSAGES, ORDERS = "said", "orders"  # The FIFOs from the shell, and to it.
STOP = "stop"  # Once this exists, the shell begins no further step.
LAUNCH = "launch"  # The steps from the launch on.

GO = "go"  # Any other order is a file to source.

# `__tpi_given` has what tpi last gave each variable. One that differs from that is the job's, and stays.
_OFFER = """\
__tpi_offer() { while (($#)); do
  if [[ ${__tpi_given[$1]+set} && ${!1-} = "${__tpi_given[$1]-}" ]]; then
    __tpi_given[$1]=$2; if [[ $2 ]]; then export "$1=$2"; else unset "$1"; fi
  fi; shift 2; done; }"""


def _evaluate(command: str) -> list[str]:
    """`eval` keeps one command's stray quote or syntax error from reaching into the next."""
    lines = [f"eval -- {shlex.quote(command)}", '__tpi_code=$?; [ "$__tpi_code" = 0 ] || exit "$__tpi_code"']
    if "\n" in command.strip():  # It stops at its first line that fails.
        return ["__tpi_flags=$-; set -e", *lines, "[[ $__tpi_flags = *e* ]] || set +e"]
    return lines


def whole(steps: list[Step], folder: Path, work: Path, given: Mapping[str, str]) -> str:
    """The script that runs these steps in `work`, and then those of LAUNCH, if the worker has written that by then.

    `given` are the variables that `offer` may change, with the values that tpi starts the shell with.
    """
    messages, orders, launch = (shlex.quote(str(folder / name)) for name in (MESSAGES, ORDERS, LAUNCH))
    lines = [
        "set -o pipefail",
        f"umask {layout.USERS_UMASK:03o}",
        f'__tpi_say() {{ builtin echo "$1" >| {messages}; }}',
        '__tpi_wait() { __tpi_say "at $1"; while :; do',
        f"  IFS= builtin read -r __tpi_order < {orders} || exit 143",
        f'  [ "$__tpi_order" != {GO} ] || return 0; . "$__tpi_order"; done; }}',
        f"declare -A __tpi_given=({' '.join(f'[{name}]={shlex.quote(value)}' for name, value in given.items())})",
        _OFFER,
        f'cd -- {shlex.quote(str(work))} && __tpi_say "shell $$" || exit',
    ]
    ending = [f"[ ! -e {launch} ] || . {launch}", '[ -z "$(builtin jobs -pr)" ] || __tpi_say unwaited']
    return "\n".join(lines) + "\n" + for_steps(steps, folder) + "\n".join(ending) + "\n"


def for_steps(steps: list[Step], folder: Path, start: int = 0) -> str:
    """The bash for the steps from `start` on, each of which first tells the worker its number."""
    stop, lines = shlex.quote(str(folder / STOP)), []
    for number, step in enumerate(steps[start:], start):
        lines += [f"[ ! -e {stop} ] || exit 143", f"__tpi_say 'step {number}'"]
        lines += [step.setup, *_evaluate(step.command)] if isinstance(step, Run) else [f"__tpi_wait {step}"]
    return "\n".join(lines) + "\n"


def export(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def export_defaults(variables: Mapping[str, str]) -> str:
    """Export those variables that the job has not set for itself."""
    return "".join(f'[ -n "${{{name}+set}}" ] || {export({name: value})}' for name, value in variables.items())


def offer(variables: Mapping[str, str], then_the_jobs: Iterable[str] = ()) -> str:
    """Change the variables that still have tpi's value, and unset the empty ones. `set -x` shows none of it."""
    words = shlex.join(word for pair in variables.items() for word in pair)
    forget = "".join(f" unset '__tpi_given[{name}]';" for name in then_the_jobs)
    return f"{{ __tpi_offer {words};{forget} }} 2>/dev/null"


def unset(names: Iterable[str]) -> str:
    return "".join(f"unset {name}\n" for name in names)


def as_a_batch_script(shape: Mapping[str, str]) -> str:
    """Give the shell a batch script's variables, so that the job's srun does not copy the runner's own step."""
    names = ("NTASKS", "NPROCS", "NTASKS_PER_NODE", "CPUS_PER_TASK", "TRES_PER_TASK", "DISTRIBUTION", "MPI_TYPE")
    prefixed = '"${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}" "${!PET_@}"'
    inherited = " ".join(f"SLURM_{name}" for name in names)
    return f'unset {inherited} {prefixed}\nexport SLURM_SUBMIT_DIR="$PWD"\n{export(shape)}'


def spawn(process: Process, variables: Mapping[str, str]) -> str:
    """Start a rank or replica in a process group of its own, with all that the commands before it have set up."""
    number = process.number
    inner = export({**variables, **process.variables}) + "\n".join([process.setup, *_evaluate(process.command)])
    return (
        f'set -m\n{{ set +em; (\n{inner}\n); __tpi_say "ended {number} $?"; }} &\n'
        f'set +m; disown $!; __tpi_say "started {number} $!"\n'
    )
