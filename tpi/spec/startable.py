"""What a push refuses because the job's shell could not be started with it.

These are no rules of the job file's model, which also has to read what earlier releases let in.
"""

import os
import re
from collections.abc import Collection, Mapping

from tpi import text
from tpi.errors import BadInput
from tpi.formats.job_record import Settings
from tpi.node.runner import variables
from tpi.spec.job import JobSpec

# bash replaces or drops these as it starts.
OF_BASH = frozenset(
    """
    _ BASH BASHOPTS BASHPID BASH_COMMAND BASH_SUBSHELL BASH_VERSINFO BASH_VERSION COMP_WORDBREAKS EPOCHREALTIME
    EPOCHSECONDS HISTCMD IFS LINENO OLDPWD OPTERR OPTIND PPID PS1 PS2 PWD RANDOM SHLVL SRANDOM
    """.split()  # noqa: SIM905
)
_WORD = re.compile(r"""(?:'[^']*+'|"(?:[^"\\]++|\\.)*+"|[^\s'"]++)++""", re.S)
_STARTS_NO_PROGRAM = re.compile(r"<<|\b(?:echo|printf)\s")  # bash itself takes such text, of any length.


def check(spec: Settings, secrets: Mapping[str, str], inherited: Collection[str] = ()) -> None:
    """`inherited` are the names that a rerun has unchanged. Its flags could not take one away."""
    for table in ("env", "sweep", "secrets"):
        if taken := sorted(OF_BASH.intersection(spec[table]).difference(inherited)):
            raise BadInput(f"{table}: bash sets {taken[0]} itself, so the job would never see yours. Rename it.")
    variables.check(spec, secrets, inherited)
    commands = {f"commands[{index}]": command for index, command in enumerate(spec["commands"])}
    commands |= {f"roles.{name}.command": role["command"] for name, role in spec["roles"].items()}
    for place, command in commands.items():
        if (size := len(os.fsencode(command))) > variables.LONGEST and _has_too_long_an_argument(command):
            raise BadInput(
                f"{place} has {text.size(size)}, and Linux starts no program with an argument of "
                f"{text.size(variables.LONGEST + 1)}. Put the script or its data in a file of the project."
            )


def unchanged(first: JobSpec, again: JobSpec) -> set[str]:
    """The names of the variables and secrets that a rerun has as the first job had them."""
    before, now = {**first.env, **first.sweep}, {**again.env, **again.sweep}
    return {*first.secrets, *(name for name, value in before.items() if now.get(name) == value)}


def _has_too_long_an_argument(command: str) -> bool:
    if _STARTS_NO_PROGRAM.search(command):
        return False
    return any(len(os.fsencode(word)) > variables.LONGEST for word in _WORD.findall(command))
