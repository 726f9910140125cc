"""A job's `inputs`, in the forms that people write them. Each becomes a path, and `ID` or `ID/SUBPATH`."""

import os
import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator

from tpi import text
from tpi.errors import BadInput
from tpi.files import is_inside, parents

MAX_INPUTS = 100

_REFERENCE = re.compile(r"([js]-[a-z0-9]{12})(?:[/:](.*))?", re.S)
_LONGEST_NAME, _LONGEST_PATH = 255, 1000  # Bytes.


def _tidied(path: str) -> str:
    if not path.isprintable() or "\\" in path:
        raise ValueError(f"'{text.path(path)}' is not a path such as data/tokens, with forward slashes.")
    names = [name for name in path.strip().split("/") if name not in ("", ".")]
    if len(os.fsencode(path)) > _LONGEST_PATH or any(len(os.fsencode(name)) > _LONGEST_NAME for name in names):
        raise ValueError(f"'{text.path(path)}' is too long for a path.")
    return "/".join(names)


def _path(typed: str) -> str:
    if not (path := _tidied(typed)):
        raise ValueError(f"'{typed}': an input needs a path of its own in the job's folder, such as pretrained.")
    if typed.strip().startswith(("/", "~")) or not is_inside(path):
        raise ValueError(f"'{typed}' is outside the job's folder. Give a path from there, such as data/tokens.")
    return path


def _reference(typed: str) -> str:
    if not (match := _REFERENCE.fullmatch(typed.strip())):
        raise ValueError(
            f"'{text.path(typed)}' names no job or sweep. Expected j-4k7q2m9xw3ab, or j-4k7q2m9xw3ab/FOLDER for a part "
            "of its outputs. For attached storage, see `volumes`."
        )
    if (subpath := _tidied(match[2] or "")) and not is_inside(subpath):
        raise ValueError(f"'{typed}' leads out of the outputs of {match[1]}.")
    return f"{match[1]}/{subpath}".removesuffix("/")


def _pair(typed: str) -> tuple[str, str]:
    """PATH=ID[/SUBPATH], or ID/SUBPATH for that same path. Either may have a name such as lr=0.1."""
    if match := re.fullmatch(rf"(.*?)=\s*({_REFERENCE.pattern})", typed.strip(), re.S):
        return match[1], match[2]
    if match := re.fullmatch(r"[js]-[a-z0-9]{12}/+([^:]+)", typed.strip()):
        return match[1], typed
    source = typed.strip() if _REFERENCE.fullmatch(typed.strip()) and ":" not in typed else "j-4k7q2m9xw3ab"
    raise ValueError(f"'{text.path(typed)}': expected PATH=ID or PATH=ID/SUBPATH, such as pretrained={source}.")


def _pairs(value: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield (prefix.removesuffix("."), value) if prefix else _pair(value)
    elif isinstance(value, dict):  # To TOML, a key such as model.pt is a table within a table.
        for key, inner in value.items():
            yield from _pairs(inner, f"{prefix}{key}.")
    elif isinstance(value, list) and not prefix:
        for each in value:
            yield from _pairs(each)
    else:
        raise ValueError('expected one job for each path, as in { pretrained = "j-4k7q2m9xw3ab" }.')


def _inputs_as_table(value: object) -> dict[str, str]:
    table: dict[str, str] = {}
    for left, right in _pairs(value):
        if _REFERENCE.fullmatch(left.strip()) and not _REFERENCE.fullmatch(right.strip()):  # As `volumes` has them.
            left, right = right, left
        if (path := _path(left)) in table:
            raise ValueError(f"'{path}' is the path of two inputs. Give each its own.")
        table[path] = _reference(right)
    if len(table) > MAX_INPUTS:
        raise ValueError(f"there are {len(table):,}, and the most is {MAX_INPUTS}.")
    for path in table:
        if outer := next((parent for parent in parents(path) if parent in table), None):
            raise ValueError(f"'{path}' is inside '{outer}', which is another input. Give each a path of its own.")
    return table


def from_flags(value: object) -> dict[str, str]:
    try:
        return _inputs_as_table(value)
    except ValueError as error:
        raise BadInput(f"--input: {error}") from None


Inputs = Annotated[dict[str, str], BeforeValidator(_inputs_as_table)]
