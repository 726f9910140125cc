"""Writes the references, from the commands and the files' schemas. `make schemas` runs it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpi.cli import commands
from tpi.spec import schemas

FOLDER = Path(__file__).with_name("reference")

_COMMANDS = """# Commands

Generated from the CLI by `make schemas`. `--no-input` (answer yes), `--debug` (show tracebacks) and `--help` work on
every command. `--json` prints the result as JSON. [Jobs](../jobs.md#commands) has the exit statuses.
"""
_FILES = """# Files

Generated from the models by `make schemas`, as are the [JSON Schemas](../review.md) for editors. One value can stand
for a list of one. [Stacks](../stacks.md), [storage](../storage.md), [jobs](../jobs.md), [policy](../review.md) and each
provider's page say what the keys mean.
"""
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table", "array": "list"}
_BY_EXAMPLE = {"30m": "time", 16: "size"}


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _command(name: str, command: Any) -> Iterator[str]:
    subcommands = {key: each for key, each in getattr(command, "commands", {}).items() if not each.hidden}
    if not subcommands or command.invoke_without_command:
        shown = [each for each in command.params if not each.hidden]
        arguments = [each for each in shown if each.param_type_name == "argument"]
        yield f"\n## `{' '.join([name, *((each.metavar or each.name.upper()) for each in arguments)])}`\n"
        yield " ".join(command.help.split()) + " Takes `--json`." * any("--json" in each.opts for each in shown)
        if rows := [each for each in shown if each.help and "--json" not in each.opts]:
            yield "\n| Argument or option | Meaning |\n|---|---|"
            for each in rows:
                names = [] if each in arguments else [", ".join(each.opts + each.secondary_opts)]
                yield _row(f"`{' '.join(filter(None, [*names, each.metavar])) or each.name.upper()}`", each.help)
    for key, each in subcommands.items():
        yield from _command(f"{name} {key}", each)


def _takes(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        first = schema["anyOf"][0]
        ways = [first] if first.get("items") in schema["anyOf"] else schema["anyOf"]
        return ", or ".join(dict.fromkeys(_takes(way) for way in ways if way.get("type") != "null"))
    if "enum" in schema or "const" in schema:
        return " / ".join(
            f"`{value if isinstance(value, str) else json.dumps(value)}`"
            for value in schema.get("enum") or [schema["const"]]
        )
    if word := _BY_EXAMPLE.get(schema.get("examples", [None])[0]):
        return word
    if inner := schema.get("items") or schema.get("additionalProperties"):
        return _WORDS[schema["type"]] + (f" of {_takes(inner)}" if isinstance(inner, dict) else "")
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    bounds = [f"{word} {schema[key]:,}" for key, word in (("minimum", "from"), ("maximum", "to")) if key in schema]
    kinds = ["number" if bounds else "string"] if kinds == ["string", "number"] else kinds
    return " ".join([" or ".join(_WORDS.get(kind, kind) for kind in kinds), *bounds])


def _table(title: str, schema: dict[str, Any]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Key | Takes | Default |\n|---|---|---|"
    for key, each in schema["properties"].items():
        is_empty = "$ref" in each or each.get("default") in (None, [], {}, "")
        default = (
            "required" if key in schema.get("required", ()) else "" if is_empty else f"`{json.dumps(each['default'])}`"
        )
        yield _row(f"`{key}`", _takes(each), default)


def _files() -> Iterator[str]:
    stack, job, policy = map(schemas.schema_for, schemas.KINDS)
    parts = stack["$defs"] | job.get("$defs", {}) | policy.get("$defs", {})
    for kind, schema in stack["properties"]["config"]["properties"].items():
        yield from _table(f"`{kind}`", parts.pop(re.sub(".*/", "", schema["$ref"])))
    for title, schema in {"A job file": job, "`policy.yaml`": policy, **parts}.items():
        yield from _table(title, schema)


def pages() -> dict[str, str]:
    lines = (line for name in commands.COMMANDS for line in _command(f"tpi {name}", commands.load(name)))
    return {"commands.md": _COMMANDS + "\n".join(lines) + "\n", "files.md": _FILES + "\n".join(_files()) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
