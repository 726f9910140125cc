"""What a push refuses because the job's shell could not be started with it.

These are no rules of the job file's model, which also has to read what earlier releases let in.
"""

import os
from collections.abc import Mapping

from tpi import text
from tpi.errors import BadInput
from tpi.formats.job_record import Settings
from tpi.node.runner import variables

# bash replaces or drops these as it starts.
OF_BASH = frozenset(
    """
    _ BASH BASHOPTS BASHPID BASH_COMMAND BASH_SUBSHELL BASH_VERSINFO BASH_VERSION COMP_WORDBREAKS EPOCHREALTIME
    EPOCHSECONDS HISTCMD IFS LINENO OLDPWD OPTERR OPTIND PPID PS1 PS2 PWD RANDOM SHLVL SRANDOM
    """.split()  # noqa: SIM905
)


def check(spec: Settings, secrets: Mapping[str, str]) -> None:
    for table in ("env", "sweep", "secrets"):
        if taken := sorted(OF_BASH.intersection(spec[table])):
            raise BadInput(f"{table}: bash sets {taken[0]} itself, so the job would never see yours. Rename it.")
    variables.check(spec, secrets)
    commands = {f"commands[{index}]": command for index, command in enumerate(spec["commands"])}
    commands |= {f"roles.{name}.command": role["command"] for name, role in spec["roles"].items()}
    for place, command in commands.items():
        # A here-document is no argument, and may have any length.
        if (size := len(os.fsencode(command))) > variables.LONGEST and "<<" not in command:
            raise BadInput(
                f"{place} has {text.size(size)}, and Linux starts no program with an argument of "
                f"{text.size(variables.LONGEST + 1)}. Put the script or its data in a file of the project."
            )
