"""Scalars in lines of JSON, and telling those from a data set's or a model's predictions."""

import json
import math
import re
from collections.abc import Iterator
from typing import IO

from tpi.formats.scalars import Axis
from tpi.node.jobs.scalars import names
from tpi.node.jobs.scalars.curves import Batch, Logged

_AT_ONCE = 1 << 18  # Bytes, and so the longest line.
_DEEPEST = 4


def _listed(words: str) -> tuple[str, ...]:
    return tuple(words.split())


_STEPS = _listed(
    "global_step trainer/global_step step _step current_steps num_updates iteration iter training_iteration round"
)
_SPLITS, _NAMES = _listed("split mode phase stage"), _listed("tag name metric key")
_OF_A_SAMPLE = frozenset(
    _listed(
        "id idx index uid sample_id example_id doc_id image_id question_id task_id text prompt question answer input "
        "inputs input_ids output target label labels pred prediction predictions completion response messages image "
        "observation obs action"
    )
)
_NOT_SCALARS = frozenset((*_STEPS, *_listed("epoch timestamp _timestamp ts wall_time pid rank local_rank seed")))
_AS_TEXT = re.compile(r" *[-+]?([0-9]{1,20}(\.[0-9]*)?(e[-+]?[0-9]+)?|nan|inf|infinity) *", re.I | re.A)
# What may come before an object on its line: a BOM, a progress bar, or a prefix such as `[rank0]:`.
_BEFORE = re.compile(rb"(?:\A|\xef\xbb\xbf|\r|\]:? *|\x1b\[\d*[A-Za-z])\Z")
_OPENING = re.compile(rb'\{ *"')


def read(file: IO[bytes], offset: int, *, needs_steps: bool) -> Iterator[Batch]:
    """The scalars from `offset` on. A last line that lacks its end counts once it is a whole object."""
    file.seek(offset)
    while data := file.read(_AT_ONCE):
        whole, newline, rest = data.rpartition(b"\n")
        is_last = len(data) < _AT_ONCE
        if (is_last and _object(rest) is not None) or not (is_last or newline):  # The latter is too long.
            whole, rest = data, b""
        rows = filter(None, map(_object, whole.split(b"\n"))) if b"{" in whole else ()
        offset += len(data) - len(rest)
        yield [logged for row in rows for logged in _scalars(row, needs_steps)], offset
        if is_last:
            return
        file.seek(offset)


def _object(line: bytes) -> dict[str, object] | None:
    if not (opening := _OPENING.search(line)):
        return None
    if (start := opening.start()) and not _BEFORE.search(line[max(0, start - 16) : start]):
        return None
    try:
        row: dict[str, object] = json.loads(line[start:].decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return row


def _number(value: object) -> float | None:
    """Some scripts round a number by formatting it."""
    if isinstance(value, float):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return float(value) if value.bit_length() < 1000 else math.inf
    return float(value) if isinstance(value, str) and _AS_TEXT.fullmatch(value) else None


def _position(value: object) -> float | None:
    """A step or an epoch."""
    if (number := _number(value)) is None or not abs(number) < 1 << 63:
        return None
    return number if number % 1 else int(number)


def _flattened(row: dict[str, object], prefix: str = "", depth: int = 1) -> dict[str, float]:
    found: dict[str, float] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            if depth < _DEEPEST and key not in ("config", "args", "hparams"):
                found |= _flattened(value, f"{prefix}{key}/", depth + 1)
        elif key not in _NOT_SCALARS and (number := _number(value)) is not None:
            found[prefix + key] = number
    return found


def _first_text(row: dict[str, object], keys: tuple[str, ...]) -> str | None:
    return next((value for key in keys if isinstance(value := row.get(key), str)), None)


def _scalars(row: dict[str, object], needs_steps: bool) -> list[Logged]:
    if not _OF_A_SAMPLE.isdisjoint(row):
        return []
    step, epoch = next((_position(row[key]) for key in _STEPS if key in row), None), _position(row.get("epoch"))
    axis: Axis = "step" if step is not None else "epoch" if epoch is not None else "index"
    if axis == "index" and needs_steps:
        return []
    numbers = _flattened(row)
    if "value" in numbers and (name := _first_text(row, _NAMES)):  # A line for each scalar.
        numbers = {name: numbers["value"]}
    split = _first_text(row, _SPLITS)
    prefix = f"{split}/" if split and names.split_of(split) else ""
    return [(prefix + tag, axis, epoch if step is None else step, value, epoch) for tag, value in numbers.items()]
