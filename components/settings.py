"""A component's arguments, which may hold Outputs, and how its resources get their values from them."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import pulumi
from pulumi import Output
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from tpi.components.placeholders import NotKnown, Path, Placeholder, key_name, placeholders_in, validate_known
from tpi.components.plugin.properties import plain, redacted, texts_in
from tpi.components.resource import known, refusing
from tpi.errors import BadInput
from tpi.spec.reading import Model, require_bounded

S = TypeVar("S", bound=Model)
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class _Resolved(Generic[S]):
    spec: S  # It has placeholders only in a preview.
    public: S  # The same, with a placeholder for each secret too.
    secrets: list[Path]


class Settings(Generic[S]):
    """The spec that a component was given.

    Choose resources by `layout`, and take every value of theirs from `get`. Then an Output works for any key that
    decides no resource, a preview lacks only the values that depend on what it cannot know, and no secret gets out.
    """

    layout: S  # Known at once. Each Output in it is a placeholder, whose use is an error that names its key.

    def __init__(self, model: type[S], given: S | Mapping[str, object], place: str) -> None:
        self._model, self._place = model, place
        self._outputs: dict[Path, Output[object]] = {}
        self._derived: list[Output[object]] = []
        self._placeholders: list[Placeholder] = []
        if isinstance(given, Mapping):
            require_bounded(dict(given), place)
            self._data = self._with_placeholders(given, ())
            self.layout = validate_known(model, self._data, place)
        elif isinstance(given, model):
            self.layout = given
        else:
            raise BadInput(f"{place}: its arguments must be a dict. The values in that may be Outputs.")
        self._resolved: Output[_Resolved[S]] | None = None

    def require_plain(self, keys: Iterable[str]) -> None:
        """Refuse an Output for any of these keys, in which `*` is any item or entry, or for a table around one."""
        for placeholder in self._placeholders:
            if not placeholder.stands_for_text and any(_leads_to(placeholder.path_in_spec, key) for key in keys):
                placeholder.refuse_use()

    def get(self, derive: Callable[[S], T]) -> Output[T]:
        """A value for a resource, from the checked spec. A secret that it depends on is refused.

        `derive` is called more than once, and so only computes. It gives plain data, and may raise TpiError.
        """
        return self._get(derive, may_be_secret=False)

    def get_secret(self, derive: Callable[[S], T]) -> Output[T]:
        """The same, but it is a secret if it depends on one. Use it where the value reaches no descriptor."""
        return self._get(derive, may_be_secret=True)

    def get_with(self, other: Output[U], derive: Callable[[S, U], T]) -> Output[T]:
        """Like `get`, for a value that also depends on some resource's output."""

        def with_value(value: U) -> Output[T]:
            with refusing():
                return self._derive(lambda spec: derive(spec, value), may_be_secret=False)

        return other.apply(with_value)

    def resource_name(
        self, by_value: Callable[[S], str], by_position: str
    ) -> tuple[str, list[pulumi.Input[pulumi.Alias]]]:
        """The name and the aliases of a resource that is named after a value, or by its position if that is an Output.

        Each name is an alias of the other, so a value can become an Output, or stop being one, with no change.
        """
        try:
            return by_value(self.layout), [pulumi.Alias(name=by_position)]
        except NotKnown:
            name = Output.unsecret(self.get_secret(by_value))  # The engine does not store an alias.
            return by_position, [name.apply(lambda known_name: pulumi.Alias(name=known_name))]

    def checked(self) -> pulumi.Input[list[pulumi.Resource]]:
        """The `depends_on` of a component's first resource, so that nothing is made until every value has passed.

        It also carries the dependencies of the Outputs. `get` leaves those out, or else replacing the source of one
        value would count as a change of all.
        """
        if not self._outputs:
            return []

        async def every_value() -> None:  # It begins once the constructor has asked for them all.
            await asyncio.gather(*(value.is_known() for value in self._derived))

        return Output.all(every_value(), *self._outputs.values()).apply(lambda _: [])

    def _get(self, derive: Callable[[S], T], *, may_be_secret: bool) -> Output[T]:
        value = self._derive(derive, may_be_secret=may_be_secret)
        self._derived.append(value)
        return value

    def _derive(self, derive: Callable[[S], T], *, may_be_secret: bool) -> Output[T]:
        if not self._outputs:
            return known(derive(self.layout))

        def from_resolved(resolved: _Resolved[S]) -> Output[T]:
            with refusing():
                return self._value(resolved, derive, may_be_secret)

        if self._resolved is None:
            self._resolved = Output.from_input(self._resolve())
        return self._resolved.apply(from_resolved)

    def _value(self, resolved: _Resolved[S], derive: Callable[[S], T], may_be_secret: bool) -> Output[T]:
        """It depends on a secret if it can be had from the spec, and not from the spec without its secrets."""
        lacking = self._lacking(derive, resolved.public) if resolved.secrets else None
        if lacking in resolved.secrets and not may_be_secret:
            raise BadInput(
                f"{self._place}: {key_name(lacking or ())} is a secret, and tpi's commands read it from the state "
                "without decrypting. If it may be stored in plain text, pass pulumi.Output.unsecret(…)."
            )
        try:
            value = self._whole(derive, resolved.spec)
        except NotKnown:
            return _unknown()
        return known(value) if lacking is None else Output.secret(known(value))

    def _lacking(self, derive: Callable[[S], object], spec: S) -> Path | None:
        try:
            self._whole(derive, spec)
        except NotKnown as error:
            return error.path
        return None

    def _whole(self, derive: Callable[[S], T], spec: S) -> T:
        """Raises NotKnown also if a placeholder was only passed on, or was to be written as JSON."""
        try:
            value = derive(spec)
        except PydanticSerializationError:
            raise NotKnown(self._place, ()) from None
        if (placeholder := next(placeholders_in(value), None)) is not None:
            placeholder.refuse_use()
        return value

    def _with_placeholders(self, value: object, path: Path) -> object:
        if isinstance(value, Output) or inspect.isawaitable(value):
            self._outputs[path] = Output.from_input(value)
            self._placeholders.append(Placeholder(self._place, path))
            return self._placeholders[-1]
        if isinstance(value, Mapping):
            return {key: self._with_placeholders(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._with_placeholders(item, (*path, index)) for index, item in enumerate(value)]
        return value

    async def _resolve(self) -> _Resolved[S]:
        values: dict[Path, object] = {}
        secrets: dict[Path, object] = {}
        for path, output in self._outputs.items():
            if await output.is_known():
                value = plain(await output.future())
                if await output.is_secret() and value is not None:
                    secrets[path] = value
                else:
                    values[path] = value
        with refusing():
            self._require_text(values | secrets)
            public = validate_known(self._model, _filled(self._data, values), self._place)
            spec = self._with_secrets(values, secrets) if secrets else public
        return _Resolved(spec, public, list(secrets))

    def _require_text(self, values: Mapping[Path, object]) -> None:
        for placeholder in self._placeholders:
            if placeholder.stands_for_text and not isinstance(values.get(placeholder.path_in_spec, ""), str):
                raise BadInput(
                    f"{self._place}: {key_name(placeholder.path_in_spec)}: an Output here must give text. "
                    "Or write a dict, with an Output for each value."
                )

    def _with_secrets(self, values: dict[Path, object], secrets: dict[Path, object]) -> S:
        data = _filled(self._data, values | secrets)
        try:
            return validate_known(self._model, data, self._place)
        except BadInput:  # Its message shows the wrong value.
            raise BadInput(self._describe_wrong_secret(data, secrets)) from None

    def _describe_wrong_secret(self, data: object, secrets: dict[Path, object]) -> str:
        wrong, reason = list(secrets), "not valid. An update says why, once every value is known."
        if next(placeholders_in(data), None) is None:
            try:
                self._model.model_validate(data)
            except ValidationError as error:
                problem = error.errors(include_input=False)[0]
                wrong = [path for path in secrets if path[:1] == problem["loc"][:1]] or wrong
                reason = redacted(problem["msg"].removeprefix("Value error, "), texts_in(list(secrets.values())))
        return f"{self._place}: {' or '.join(map(key_name, wrong))} = [secret]: {reason}"


def _leads_to(path: Path, key: str) -> bool:
    parts = key.split(".")
    return len(path) <= len(parts) and all(part in ("*", step) for step, part in zip(path, parts, strict=False))


def _filled(data: object, values: Mapping[Path, object]) -> object:
    """With these values in place of their placeholders."""
    if isinstance(data, Placeholder):
        return values.get(data.path_in_spec, data)
    if isinstance(data, dict):
        return {key: _filled(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [_filled(item, values) for item in data]
    return data


def _unknown() -> Output[T]:
    loop = asyncio.get_running_loop()
    value, is_known = loop.create_future(), loop.create_future()
    value.set_result(None)
    is_known.set_result(False)
    return Output(set(), value, is_known)
