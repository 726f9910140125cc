"""Specs in which some values are not known yet, because they are Pulumi Outputs.

Such a value is a `Placeholder`, which raises `NotKnown` at any use. So the functions that tpi has for whole specs run
on these too, and either give their usual answer or say which value they lack.
"""

import functools
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import Field, create_model, model_validator

from tpi.spec.reading import Model, validate

M = TypeVar("M", bound=Model)

Path = tuple[str | int, ...]  # The keys that lead to a value.
Annotation = Any  # A field's type, as pydantic has it.

_NO_VALUE = object()
_OPERATIONS = """
    bool str format int float index hash eq ne lt le gt ge len iter contains getitem
    add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv lshift rshift or ror
"""


def key_name(path: Path) -> str:
    """As errors write it: `ssh.hosts[1].port`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


class NotKnown(Exception):
    """A placeholder was used. The message is for when that happens while resources are being chosen."""

    def __init__(self, place: str, path: Path) -> None:
        super().__init__(
            f"{place}: {key_name(path)} decides which resources there are, so it cannot be an Output. "
            "Give a plain value, such as one from pulumi.Config."
        )
        self.path = path


class Placeholder:
    """Stands for the value at `path_in_spec`. Only `is` and `isinstance` work on it: it is never None."""

    def __init__(self, place: str, path: Path) -> None:
        self.place_of_spec, self.path_in_spec = place, path
        self.stands_for_text = False  # Set if the spec has taken it for the short form of a table.

    def refuse_use(self, *operands: object) -> NoReturn:
        raise NotKnown(self.place_of_spec, self.path_in_spec)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Libraries look for these on any object.
            raise AttributeError(name)
        self.refuse_use()


for _operation in _OPERATIONS.split():
    setattr(Placeholder, f"__{_operation}__", Placeholder.refuse_use)


def placeholders_in(value: object) -> Iterator[Placeholder]:
    if isinstance(value, Placeholder):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from placeholders_in(item)


def _has_placeholders(value: object) -> bool:
    return next(placeholders_in(value), None) is not None


def validate_known(model: type[M], data: object, place: str, path: Path = ()) -> M:
    """Check all of `data` that is known. The spec has the placeholders where `data` had them."""
    under = [key_name(path)] if path else []
    if not isinstance(data, dict) or not _has_placeholders(data):
        return validate(model, data, place, under=under)
    deferred = {
        key: _field(model.model_fields[key].rebuild_annotation(), value, place, (*path, key))
        for key, value in data.items()
        if key in model.model_fields and _has_placeholders(value)
    }
    # A misspelt key stays in, to be refused.
    known = {
        key: "(an Output)" if _has_placeholders(item) else item for key, item in data.items() if key not in deferred
    }
    spec = validate(_with_defaults(model, deferred), known, place, under=under)
    spec.model_fields_set.update(deferred)
    return spec


def _with_defaults(model: type[M], values: Mapping[str, object]) -> type[M]:
    """A subclass in which these values are the defaults, since pydantic does not check those."""
    fields: dict[str, Annotation] = {key: (object, _default(value)) for key, value in values.items()}
    validators: dict[str, Annotation] = {
        name: model_validator(mode="after")(_skipped_if_not_known(validator.func))
        for name, validator in model.__pydantic_decorators__.model_validators.items()
        if validator.info.mode == "after"
    }
    return create_model(model.__name__, __base__=model, __validators__=validators, **fields)


def _default(value: object) -> object:
    """It is the default only once, or else a dump with `exclude_defaults` would leave it out, and seem whole."""
    values = iter([value])
    return Field(default_factory=lambda: next(values, _NO_VALUE))


def _skipped_if_not_known(validator: Callable[..., Model]) -> Callable[..., Model]:
    @functools.wraps(validator)
    def lenient(spec: Model, *info: object) -> Model:
        try:
            return validator(spec, *info)
        except NotKnown:
            return spec

    return lenient


def _field(annotation: Annotation, value: object, place: str, path: Path) -> object:
    """The value for a field, or for an item of one."""
    bare = without_constraints(annotation)
    if is_table(bare):
        return _table(bare, value, place, path)
    if not _has_placeholders(value):
        label = key_name(path)
        holder = create_model("Item", __base__=Model, item=(annotation, Field(alias=label)))
        return dict(validate(holder, {label: value}, place))["item"]
    container, item_type = origin_of(bare), (typing.get_args(bare) or [None])[-1]
    if container is list and isinstance(value, list):
        return [_field(item_type, item, place, (*path, index)) for index, item in enumerate(value)]
    if container is dict and isinstance(value, dict):
        return {key: _field(item_type, item, place, (*path, key)) for key, item in value.items()}
    return next(placeholders_in(value))


def _table(model: type[Model], value: object, place: str, path: Path) -> object:
    if not isinstance(value, Placeholder):
        return validate_known(model, value, place, path)
    if not (keys := keys_in_text(model)):
        return value
    value.stands_for_text = True
    table = validate(_with_defaults(model, dict.fromkeys(keys, value)), {}, place)
    table.model_fields_set.update(keys)
    return table


def keys_in_text(model: type[Model]) -> list[str]:
    """If a table may be written as text, as `ada@gpu1:22` is, the keys of the class that parses that."""
    required = {key for key, field in model.model_fields.items() if field.is_required()}
    for base in (base for base in reversed(model.__mro__) if issubclass(base, Model)):
        if any(each.info.mode == "before" for each in base.__pydantic_decorators__.model_validators.values()):
            return list(base.model_fields) if required <= base.model_fields.keys() else []
    return []


def origin_of(annotation: Annotation) -> object:
    return typing.get_origin(annotation)


def is_table(annotation: Annotation) -> bool:
    return not origin_of(annotation) and isinstance(annotation, type) and issubclass(annotation, Model)


def without_constraints(annotation: Annotation) -> Annotation:
    """The type itself, with no `Annotated` and no `| None` around it."""
    if origin_of(annotation) in (Annotated, types.UnionType, typing.Union):
        return without_constraints(typing.get_args(annotation)[0])
    return annotation
