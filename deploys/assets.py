"""Finds the files in `files/`, and fills values into the shell scripts among them.

Units and settings are Jinja templates, for `files.template`. Scripts are plain shell, which shellcheck reads as it is.
A script takes its values as variables in capitals, which are filled in here:

    "${NAME}"   becomes the value as one word, quoted if it has to be
    ${NAME}     becomes the value as it is: a command, a list of words, or a part of a longer string

A variable of the node's own is written in any other way, such as `$NAME`. Lines that begin with `##`, and shellcheck's
directives, are left out. So they can be edited with no change to any node, as can a template's `{# comments #}`.
"""

import io
import posixpath
import re
import shlex
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).with_name("files")

_VARIABLE = re.compile(r'"\$\{([A-Z][A-Z0-9_]*)\}"|\$\{([A-Z][A-Z0-9_]*)\}')
_COMMENT = re.compile(r"^[ \t]*(##|# shellcheck ).*\n", re.MULTILINE)


def path(name: str) -> str:
    """The `src` of a template, or of a file that is sent as it is."""
    return str(FOLDER / name)


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


@cache
def _source(name: str) -> str:
    return without_comments((FOLDER / name).read_text(encoding="utf-8"))


def shell(name: str, /, **values: object) -> str:
    """A script's text with its values, to be run or to be a part of another."""
    source = _source(name)
    wanted = {quoted or bare for quoted, bare in _VARIABLE.findall(source)}
    if wanted != values.keys():
        raise ValueError(f"{name} takes {sorted(wanted)}, and was given {sorted(values)}.")

    def value(match: re.Match[str]) -> str:
        quoted, bare = match.groups()
        return shlex.quote(str(values[quoted])) if quoted else str(values[bare])

    return _VARIABLE.sub(value, source)


def script(name: str, /, **values: object) -> io.StringIO:
    """A script with its values, as the `src` of `files.put`."""
    return io.StringIO(shell(name, **values))


def replace_file(dest: str, mode: int | str) -> str:
    """Shell that replaces a file with its input in one step, and makes its folder if that is missing."""
    return shell("replace-file.sh", FOLDER=posixpath.dirname(dest), DEST=dest, MODE=mode)
