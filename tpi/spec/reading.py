"""Reading the files that people type, and saying what is wrong with them."""

import codecs
import json
import re
import typing
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails, InitErrorDetails

from tpi import text
from tpi.errors import BadInput

MAX_BYTES = 1 << 20
MAX_VALUES, MAX_DEPTH = 20_000, 20
MAX_PROBLEMS = 10

_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "string": "text",
    "list": "a list",
    "dict": "a table of keys and values",
    "model": "a table of keys and values",
}


class Model(BaseModel):
    """A table in a file that people type: unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


Values = dict[str, Any]  # A table as a file was parsed, or as a command gave it, before it is validated.
M = TypeVar("M", bound=Model)


def read_text(path: Path) -> str:
    """A file's text, whichever byte-order mark and line ends its editor gave it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    return decode(data, path)


def decode(data: bytes, path: Path) -> str:
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than {text.size(MAX_BYTES)}. Is this the right file?")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].count(b"\n") + 1
        raise BadInput(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def require_short(source: str, place: object) -> None:
    """Before parsing, which would take long over so many values."""
    if sum(map(source.count, ("\n", ",", "[", "{", "- "))) > MAX_VALUES:
        raise BadInput(f"{place}: has more than {MAX_VALUES:,} lines and values. Is this the right file?")


def require_bounded(data: object, place: object) -> None:
    """A few lines of YAML's aliases can stand for a billion values."""
    level: list[object] = [data]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(each, int) and each.bit_length() > 1000 for each in level):
            raise BadInput(f"{place}: has a number that is too large.")
        tables = [each for each in level if isinstance(each, Collection) and not isinstance(each, str | bytes)]
        if (count := count + sum(map(len, tables))) > MAX_VALUES:
            raise BadInput(f"{place}: has more than {MAX_VALUES:,} values. Is this the right file?")
        keys = [key for table in tables for key in table]
        if not (level := keys + [value for table in tables if isinstance(table, dict) for value in table.values()]):
            return
    raise too_deep(place)


def too_deep(place: object) -> BadInput:
    return BadInput(f"{place}: nested more than {MAX_DEPTH} deep. Is this the right file?")


def is_as_stored(info: ValidationInfo) -> bool:
    return bool(info.context and info.context["as_stored"])


def error_at(keys: tuple[str, ...], value: object, error: ValueError) -> ValidationError:
    """For a field's validator to raise about a value further in, so that the message names that one and its line."""
    details = InitErrorDetails(type="value_error", loc=keys, input=value, ctx={"error": error})
    return ValidationError.from_exception_data("", [details])


def validate(
    model: type[M], data: object, place: str, *, source: str = "", under: Sequence[str] = (), as_stored: bool = False
) -> M:
    """Check `data`, which is at the key path `under` of `place`, whose text is `source`.

    `as_stored` passes over the faults that earlier releases let in, for those who only read what is there.
    """
    require_bounded(data, place)
    try:
        return model.model_validate(data, context={"as_stored": as_stored})
    except ValidationError as error:
        problems = error.errors()
    # A misspelt key is also a missing one: say so once.
    problems.sort(key=lambda problem: problem["type"] != "extra_forbidden")
    lines: list[str] = []
    for problem in problems[:MAX_PROBLEMS]:
        keys = [*under, *(key for key in problem["loc"] if key != "[key]")]
        if problem["type"] == "missing" and any(f"Did you mean '{keys[-1]}'?" in line for line in lines):
            continue
        subject = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        secret = re.search(
            "secret|pass|token", str(next((key for key in keys[::-1] if isinstance(key, str)), "")), re.I
        )
        if problem["type"] != "missing" and problem["loc"] and problem["loc"][-1] != "[key]" and not secret:
            subject += f" = {_shown(problem['input'])}"
        where = place + _line(source, keys)
        lines.append(": ".join(filter(None, [where, subject, _explain(model, problem)])))
    raise BadInput("\n".join(lines))


def _shown(value: object) -> str:
    shown = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    if re.search(r"PRIVATE KEY|://[^/\s]*@", shown):
        return "(not shown)"
    return shown if len(shown) <= 60 else shown[:59] + "…"


def _line(source: str, keys: Sequence[str | int]) -> str:
    """':N', the line of the deepest of the keys that can be found in the text."""
    position, found = 0, False
    for key in keys:
        pattern = re.compile(rf"""^(?:[^#\n]*?[\s{{,.\[])??["']?({re.escape(str(key))})["']?[ \t]*[:=\].]""", re.M)
        if isinstance(key, str) and (match := pattern.search(source, source.rfind("\n", 0, position) + 1)):
            position, found = match.start(1), True
    return f":{source.count(chr(10), 0, position) + 1}" if found else ""


def _explain(model: type[Model], problem: ErrorDetails) -> str:
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "extra_forbidden":
        table, key = _table_at(model, problem["loc"][:-1]), str(problem["loc"][-1])
        valid = list(table.model_fields)
        return "unknown key." + (text.suggest(key, valid) or f" Valid: {', '.join(valid)}.")
    if kind == "missing":
        return "this key is required."
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"expected {context['expected']}.{text.suggest(str(problem['input']), choices)}"
    if kind == "too_short":
        return "needs at least one entry."
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        hint = text.suggest(str(problem["input"]), ("true", "false")) if kind == "bool_parsing" else ""
        return f"expected {expected}.{hint}"
    return problem["msg"].replace("Input should", "must") + "."


def _table_at(model: type[Model], keys: Sequence[str | int]) -> type[Model]:
    for key in keys:
        if key in model.model_fields:
            model = _model_in(model.model_fields[str(key)].annotation) or model
    return model


def _model_in(annotation: object) -> type[Model] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
