"""A job's settings as the fields of a form, and back."""

import re
from collections.abc import Collection, Iterator

from tpi.errors import BadInput
from tpi.spec.job import JobSpec
from tpi.spec.reading import Values, validate

PLAIN = ("title", "framework", "group", "nodes", "gpus", "cpus", "memory", "time_limit", "image", "priority", "retries")
LISTS = ("tags", "volumes")
LINES = ("commands", "outputs")

Fields = dict[str, str | list[str]]  # As they are typed. Those of LISTS are lists.


def fields_of(settings: Values) -> Fields:
    return {
        **{key: str(settings.get(key, "")) for key in PLAIN},
        **{key: list(settings.get(key, ())) for key in LISTS},
        **{key: "\n".join(settings.get(key, ())) for key in LINES},
        "framework": settings.get("framework", "simple"),
        "env": "\n".join(f"{name}={value}" for name, value in settings.get("env", {}).items()),
    }


def _entries(typed: str, known: Collection[str]) -> Iterator[str]:
    """The entries of a text area, one for each line.

    A line that ends in a backslash goes on, and one of the `known` entries stays whole.
    """
    remaining = typed.replace("\r\n", "\n") + "\n"
    while remaining:
        whole = [entry for entry in known if remaining.startswith(entry + "\n")]
        entry = max(whole, key=len) if whole else re.split(r"(?<!\\)\n", remaining, maxsplit=1)[0]
        remaining = remaining[len(entry) + 1 :]
        if entry.strip():
            yield entry if whole else entry.strip()


def _variables(typed: str, before: dict[str, str]) -> dict[str, str]:
    known, found = {f"{name}={value}": name for name, value in before.items()}, {}
    for number, entry in enumerate(_entries(typed, known), 1):
        name, equals, value = entry.removeprefix("export ").partition("=")
        if not equals:
            raise BadInput(f"Environment: entry {number} is not NAME=value.")
        found[name.strip()] = before[name] if entry in known else _unquoted(value.strip())
    return found


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def spec_of(fields: Fields, settings: Values) -> JobSpec:
    """The job that a form describes. `settings` are a template's, and stay as they are where a field is untouched."""
    untouched = fields_of(settings)
    merged: Values = {"commands": [], **settings}
    for key, value in fields.items():
        if value == untouched[key]:
            continue
        if key in LINES:
            merged[key] = list(_entries(str(value), settings.get(key, ())))
        elif key == "env":
            merged[key] = _variables(str(value), settings.get(key, {}))
        else:
            merged[key] = value.strip() if isinstance(value, str) else value
            if not merged[key]:
                del merged[key]
    return validate(JobSpec, merged, "The job")
