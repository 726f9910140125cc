"""Values as Pulumi carries them: numbers are floats, a secret is a marked table, and a preview has unknowns."""

from collections.abc import Iterable, Iterator
from typing import Any

from tpi.formats.pulumi import SECRET_SIGNATURE
from tpi.formats.unknowns import UNKNOWN, has_unknowns

Json = Any  # A value in Pulumi's protocol, before a kind of resource has given it a type.

_SECRET_MARK = "1b47061264138c4ac30d75fd1eb44270"
_SHORTEST_SECRET = 6  # A shorter text, such as "YES", is in too many others by chance to be looked for.


def plain(value: Json) -> Json:
    """Gives whole numbers their type back, and sorts keys, of which Pulumi keeps no order."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_secret(value: Json) -> bool:
    return isinstance(value, dict) and value.get(SECRET_SIGNATURE) == _SECRET_MARK


def revealed(value: Json) -> Json:
    """With each secret's own value in its place."""
    if is_secret(value):
        return revealed(value.get("value"))
    if isinstance(value, dict):
        return {key: revealed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [revealed(item) for item in value]
    return value


def texts_in(value: Json) -> Iterator[str]:
    """Every text in it, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def secrets_in(value: Json) -> Iterator[str]:
    """Every text that is part of a secret."""
    if is_secret(value):
        yield from (text for text in texts_in(revealed(value)) if len(text) >= _SHORTEST_SECRET and text != UNKNOWN)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)


def redacted(message: str, secrets: Iterable[str]) -> str:
    """With each secret replaced as the engine does it."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "[secret]")
    return message


def concealed(value: Json, secrets: list[str]) -> Json:
    """Marked as a secret if it quotes one, as the reason for a failure may."""
    if any(secret in text for secret in secrets for text in texts_in(value)):
        return {SECRET_SIGNATURE: _SECRET_MARK, "value": value}
    return value


def assuming_unchanged(old: Json, new: Json) -> Json:
    """`new`, with what a preview does not know as it is in `old`, or else left out."""
    if not has_unknowns(new):
        return new
    if not isinstance(new, dict):
        return old
    before = old if isinstance(old, dict) else {}
    values = {key: assuming_unchanged(before.get(key), item) for key, item in new.items()}
    return {key: item for key, item in values.items() if item is not None}
