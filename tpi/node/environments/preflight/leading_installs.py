"""The installs with which a job begins: those that nothing earlier can affect, and whose failure is the job's.

Only plain shell is understood. At anything else, such as a variable, a redirection or `||`, the reading ends.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["pip install", "uv pip install", "uv sync", "uv run", "conda env"]

_QUOTED = r"""'[^']*'|"[^"$`\\]*\""""
_WORDS = rf"[ \t]*((?:(?:[\w@%+=:,./\[\]-]|{_QUOTED})+(?:[ \t]+|$))+)(&&|#.*|$)?"
_MAY_HIDE_FAILURE = r"\|\||;|(?<![&<>])&(?![&>])"
_HARMLESS = r"(echo|ls|pwd|date|hostname|nvidia-smi|which)( .*)?|set -[eux]+(o pipefail)?|\w+ (--version|-V)"
_INSTALLS: dict[str, Kind] = {
    r"(python3? -m pip|pip3?) install": "pip install",
    r"uv pip install": "uv pip install",
    r"uv sync": "uv sync",
    r"uv run": "uv run",
    r"(conda|mamba|micromamba) env (create|update)": "conda env",
}


class Install(NamedTuple):
    kind: Kind
    arguments: list[str]
    folder: str  # Within the project, whose top is ".".
    command: str  # As it is shown.


def read(commands: list[str]) -> list[Install]:
    installs, folder = list[Install](), "."
    for words, is_whole in _plain_commands(commands):
        command = shlex.join(words)
        if found := _install(command):
            kind, length = found
            if is_whole or kind == "uv run":  # Its program's arguments do not matter.
                installs.append(Install(kind, words[length:], folder, command))
            if kind != "pip install":
                break
        elif len(words) == 2 and words[0] == "cd" and not words[1].startswith(("/", "-")):
            folder = posixpath.normpath(f"{folder}/{words[1]}")
        elif not re.fullmatch(_HARMLESS, command):
            break
    return installs


def _install(command: str) -> tuple[Kind, int] | None:
    """Its kind, and the number of words that say so."""
    for pattern, kind in _INSTALLS.items():
        if match := re.match(rf"{pattern}(?= |$)", command):
            return kind, len(match[0].split())
    return None


def _plain_commands(commands: list[str]) -> Iterator[tuple[list[str], bool]]:
    """The words of each, and whether they are all of it. Only the last may not be whole."""
    for command in commands:
        lines = [line for line in command.replace("\\\n", "").split("\n") if line.strip()[:1] not in ("", "#")]
        for number, line in enumerate(lines, 1):
            unquoted = re.sub(_QUOTED, "", line)
            # `set -e` passes over a failure before `&&`.
            if re.search(_MAY_HIDE_FAILURE, unquoted) or ("&&" in unquoted and number < len(lines)):
                return
            while line:
                if not (match := re.match(_WORDS, line)):
                    return
                yield shlex.split(match[1]), match[2] is not None
                if match[2] is None:
                    return
                line = line[match.end() :]
