"""Reading JSON as a typed record. This is the one place where damage is detected, so other code can trust its types.

A shape is a type as annotations write it: a TypedDict or a dataclass, or lists, tuples, dicts, unions and literals of
those and of JSON's scalars. Keys that a shape does not name are passed over, since a later tpi may have added them.
"""

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar, cast

from tpi.errors import TpiError

T = TypeVar("T")

_LARGEST = 1 << 64  # Also keeps out NaN and the infinities, which Python's JSON has.
Finite = NewType("Finite", float)  # As a shape, a number of any size.


class Damaged(TpiError):
    """Something stored or received is not JSON, or not of the shape that tpi writes."""


class _Mismatch(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str | int] = []  # Innermost first.


_Check = Callable[[Any], None]


def checked(shape: type[T], value: object, source: object = "A record") -> T:
    """`value` itself, if it has this shape. `source` names it in the error."""
    require(shape, value, source)
    return cast(T, value)


def require(shape: object, value: object, source: object = "A record") -> None:
    """Raise Damaged unless `value` is the JSON of this shape."""
    try:
        _check_for(shape)(value)
    except _Mismatch as mismatch:
        place = ".".join(map(str, reversed(mismatch.path))) or "it"
        raise Damaged(f"{source} is damaged: {place} {mismatch.problem}.") from None


def loads(shape: type[T], data: bytes | str, source: object = "A record") -> T:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise Damaged(f"{source} is damaged: it is not JSON.") from None
    return checked(shape, value, source)


def read(shape: type[T], path: Path) -> T | None:
    """A file's record, or None if there is no such file."""
    try:
        return loads(shape, path.read_bytes(), path)
    except FileNotFoundError:
        return None


def known_fields(shape: type, data: Any) -> dict[str, Any]:
    """The arguments for a dataclass, from its JSON."""
    return {field.name: data[field.name] for field in dataclasses.fields(shape) if field.name in data}


@functools.cache
def _check_for(shape: Any) -> _Check:
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if shape is object:
        return lambda value: None
    if shape in (int, float):
        return _whole_number if shape is int else _number
    if shape is Finite:
        return _finite
    if shape in (str, bool, types.NoneType):
        return functools.partial(_exactly, shape)
    if origin is Literal:
        return functools.partial(_one_of, arguments)
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_any_of, [_check_for(each) for each in arguments])
    if origin is list:
        return functools.partial(_list, _check_for(arguments[0]), _plain_types(arguments[0]))
    if origin is tuple:
        return functools.partial(_tuple, [_check_for(each) for each in arguments])
    if origin is dict:
        return functools.partial(_mapping, _check_for(arguments[1]))
    hints = typing.get_type_hints(shape)
    checks = {key: _check_for(hint) for key, hint in hints.items()}
    plain = {key: _plain_types(hint) for key, hint in hints.items()}
    return functools.partial(_table, checks, plain, _required_keys(shape))


def _plain_types(shape: Any) -> frozenset[type]:
    """The types of which every value has this shape. To pass over those makes checking several times quicker."""
    is_union = typing.get_origin(shape) in (types.UnionType, typing.Union)
    members = typing.get_args(shape) if is_union else [shape]
    return frozenset(kind for kind in (str, int, bool, types.NoneType) if kind in members)


def _required_keys(shape: Any) -> frozenset[str]:
    if typing.is_typeddict(shape):
        return frozenset(shape.__required_keys__)
    fields = dataclasses.fields(shape)
    return frozenset(field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING)


def _exactly(kind: type, value: Any) -> None:
    if not isinstance(value, kind):
        raise _Mismatch(f"is {type(value).__name__}, not {kind.__name__}")


def _number(value: Any) -> None:
    if type(value) not in (int, float) or not -_LARGEST < value < _LARGEST:
        raise _Mismatch("is not a number")


def _finite(value: Any) -> None:
    if type(value) is not float or not math.isfinite(value):
        _number(value)


def _whole_number(value: Any) -> None:
    """Pulumi gives every number back as a float."""
    _number(value)
    if value % 1:
        raise _Mismatch("is not a whole number")


def _one_of(values: tuple[object, ...], value: Any) -> None:
    if value not in values:
        raise _Mismatch(f"is none of {', '.join(map(str, values))}")


def _any_of(checks: list[_Check], value: Any) -> None:
    mismatches = []
    for check in checks:
        try:
            return check(value)
        except _Mismatch as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda mismatch: len(mismatch.path))


def _within(key: str | int, check: _Check, value: Any) -> None:
    try:
        check(value)
    except _Mismatch as mismatch:
        mismatch.path.append(key)
        raise


def _list(check: _Check, plain: frozenset[type], value: Any) -> None:
    _exactly(list, value)
    for index, item in enumerate(value):
        if type(item) not in plain:
            _within(index, check, item)


def _tuple(checks: list[_Check], value: Any) -> None:
    _exactly(list, value)
    if len(value) != len(checks):
        raise _Mismatch(f"has {len(value)} items, not {len(checks)}")
    for index, check in enumerate(checks):
        _within(index, check, value[index])


def _mapping(check: _Check, value: Any) -> None:
    _exactly(dict, value)
    for key, item in value.items():
        _within(key, check, item)


def _table(checks: dict[str, _Check], plain: dict[str, frozenset[type]], required: frozenset[str], value: Any) -> None:
    _exactly(dict, value)
    if not value.keys() >= required:
        raise _Mismatch(f"lacks {min(required - value.keys())}")
    for key, item in value.items():
        if key in checks and type(item) not in plain[key]:
            _within(key, checks[key], item)
