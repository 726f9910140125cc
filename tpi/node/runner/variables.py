"""A job's own variables: which `$NAME` in them is a reference, what it becomes, and what could never start.

Most values with a `$` are passwords, patterns and templates, and stay text. The client refuses what is in between.
"""

import graphlib
import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tpi import text
from tpi.errors import BadInput
from tpi.formats.job_record import Settings

LONGEST = (128 << 10) - 1  # Linux starts no program with a longer argument, or a longer NAME=VALUE.
MOST_IN_ALL = 1 << 20  # Half of what Linux allows for a program's variables and arguments together.

# What a worker has before its first command, or is empty on purpose.
_OF_A_WORKER = frozenset(
    """
    HOME USER PWD PATH LD_LIBRARY_PATH PYTHONPATH TMPDIR HOSTNAME VIRTUAL_ENV MASTER_ADDR MASTER_PORT
    TPI_JOB_ID TPI_CLUSTER_ID TPI_SWEEP_ID TPI_ATTEMPT TPI_NODE_RANK TPI_NUM_NODES TPI_NODES TPI_NODE_IP
    TPI_GPUS TPI_CPUS TPI_SCRATCH TPI_SHARED CUDA_VISIBLE_DEVICES
    SLURM_JOB_ID SLURM_CPUS_PER_TASK SLURM_SUBMIT_DIR SLURM_TMPDIR
    """.split()  # noqa: SIM905
)
_REFERENCE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.A)
_TILDE = re.compile(r"(?:^|(?<=:))~(?=/)")
_SEARCH_PATH = re.compile(r"PATH|PYTHONPATH|CPATH|MANPATH|LD_PRELOAD|(?:\w+_)?(?:LIBRARY|INCLUDE|CONFIG|PREFIX)_PATH")
_OF_THE_LOADER = re.compile(r"\$\{?(?:ORIGIN|LIB|PLATFORM)\b")  # ld.so fills these in.
_WORD = re.compile(r"[\w./:@%+=,~?&*-]*")
_PATH_OR_OPTION = re.compile(r"/|~/|\.\.?/|--?\w|\$\{?\w+\}?(?:/| -)")
# With no known name in it, these alone look more like a reference than like a password.
_LOOKS_MEANT = re.compile(r"\$\{?[A-Z][A-Z0-9_]*\}?/|\$(?:\{[A-Z][A-Z0-9_]*\}|[A-Z]+_[A-Z0-9_]+|PORT|RANK)\Z|\$\(pwd\)")


class Own(NamedTuple):
    """What a job's settings add to a worker's variables."""

    spec: Settings
    secrets: Mapping[str, str]

    def over(self, base: Mapping[str, str]) -> dict[str, str]:
        """The job's variables and secrets. A variable that names itself gets its value in `base`."""
        known = _known(self.spec)
        templates = {
            name: _TILDE.sub("${HOME}", value) if _SEARCH_PATH.fullmatch(name) or value[0] in "~/" else value
            for name, value in self.spec["env"].items()
            if _is_expanded(name, value, known)
        }
        own = {**self.spec["env"], **self.secrets}
        for name in _in_order(templates):
            values = {each: own.get(each, base.get(each, "")) for each in _names_in(templates[name])}
            own[name] = _filled(name, templates[name], values | {name: base.get(name, "")})
        return own


def expanded(spec: Settings) -> list[str]:
    """The names in `env` and `sweep` that have a value with a reference."""
    known = _known(spec)
    return list(dict.fromkeys(name for _, name, value in _given(spec) if _is_expanded(name, value, known)))


def check(spec: Settings, secrets: Mapping[str, str], inherited: Collection[str] = ()) -> None:
    """Raise BadInput for a value that may not mean what it says, or with which no program could be started.

    The `inherited` names are a rerun's that were let in before. A doubtful one stays text, as it did then.
    """
    known = _known(spec)
    for table, name, value in _given(spec):
        _require_short(f"{table}.{name}", name, _bytes(value))
        if name not in inherited and (doubt := _doubt(name, value, known)):
            raise BadInput(f"{table}.{name}: {doubt}")
    for name, value in secrets.items():
        _require_short(f"secrets: {name}", name, _bytes(value))
    largest = spec["env"] | {name: max(values, key=_bytes) for name, values in spec["sweep"].items()}
    sizes = {name: _bytes(name + value) for name, value in Own({**spec, "env": largest}, secrets).over({}).items()}
    if (total := sum(sizes.values())) > MOST_IN_ALL:
        raise BadInput(
            f"env, sweep and secrets: together they have {text.size(total)}, and the most is {text.size(MOST_IN_ALL)}. "
            f"Put the largest in files of the project: {text.some(sorted(sizes, key=lambda n: -sizes[n])[:3])}."
        )


def _given(spec: Settings) -> list[tuple[str, str, str]]:
    """Each value, with its table and its name."""
    swept = [("sweep", name, value) for name, values in spec["sweep"].items() for value in values]
    return [("env", name, value) for name, value in spec["env"].items()] + swept


def _known(spec: Settings) -> set[str]:
    """The names that a value can refer to. Each replica of a deployment has ports of its own."""
    ports = ("PORT", "TPI_PORTS") if spec["ports"] and spec["framework"] != "deployment" else ()
    return {*_OF_A_WORKER, *ports, *spec["env"], *spec["sweep"], *spec["secrets"]}


def _names_in(value: str) -> list[str]:
    return [bare or braced for bare, braced in _REFERENCE.findall(value)]


def _is_meant(name: str, value: str, known: Collection[str]) -> bool:
    """Whether a value has a reference, in a form in which nobody means it as text."""
    if _SEARCH_PATH.fullmatch(name):
        return "$" in value or bool(_TILDE.search(value))
    if not _TILDE.match(value) and not any(each in known for each in _names_in(value)):
        return False
    return bool(_WORD.fullmatch(_REFERENCE.sub("", value)) or _PATH_OR_OPTION.match(value))


def _is_expanded(name: str, value: str, known: Collection[str]) -> bool:
    return _is_meant(name, value, known) and not _stray(value, known)


def _stray(value: str, known: Collection[str]) -> str | None:
    """The first `$` that is no reference to a known name, with what follows it."""
    rest = _REFERENCE.sub(lambda match: " " if (match[1] or match[2]) in known else match[0], value)
    found = re.search(r"\$(?:\w+|\{[^}]*\}+|\([^)]*\))?", rest)
    return found and found[0][:60]


def _doubt(name: str, value: str, known: Collection[str]) -> str | None:
    """Why it is not plain what a value means, and what to write instead."""
    if value in (f"${name}", f"${{{name}}}") and name not in _OF_A_WORKER:
        return f'the job has no {value} but this one. To pass on yours, write `secrets = ["{name}"]` instead.'
    if not (_is_meant(name, value, known) or _LOOKS_MEANT.match(value)) or not (stray := _stray(value, known)):
        return None
    if name.startswith("LD_") and "$" not in _OF_THE_LOADER.sub("", value):
        return None
    export = f"`export {name}=…` in a command"
    if names := _REFERENCE.fullmatch(stray):
        unknown = names[1] or names[2]
        return (
            f"{stray} has no value as the job starts.{text.suggest(unknown, sorted(known))} "
            f"Give {unknown} one in `env` or `secrets`, or use {export}, where single quotes keep it as text."
        )
    return f"only $NAME, ${{NAME}} and ~ are filled in, such as $PWD and $PATH. For any other `$`, use {export}."


def _in_order(templates: Mapping[str, str]) -> list[str]:
    """Each after those that it refers to."""
    needs = {name: (templates.keys() & _names_in(value)) - {name} for name, value in templates.items()}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        names = text.some(sorted(set(error.args[1])))
        raise BadInput(f"env: these refer to each other: {names}. Give one a value of its own.") from None


def _filled(name: str, template: str, values: Mapping[str, str]) -> str:
    sizes = {each: _bytes(value) for each, value in values.items()}
    size = _bytes(_REFERENCE.sub("", template)) + sum(sizes[each] for each in _names_in(template))
    _require_short(f"env.{name}", name, size)
    entries = template.split(":")
    if _SEARCH_PATH.fullmatch(name) or name in _names_in(template):  # An empty entry would mean the current folder.
        empty = {form for each, value in values.items() if not value for form in (f"${each}", f"${{{each}}}")}
        entries = [entry for entry in entries if entry not in empty]
    return _REFERENCE.sub(lambda match: values[match[1] or match[2]], ":".join(entries))


def _bytes(value: str) -> int:
    return len(os.fsencode(value))


def _require_short(place: str, name: str, size: int) -> None:
    if len(name) + 1 + size > LONGEST:
        raise BadInput(
            f"{place} has {text.size(size)}, and Linux starts no program with a variable of {text.size(LONGEST + 1)}. "
            "Put it in a file of the project. One that `credential_files` lists is kept secret."
        )
