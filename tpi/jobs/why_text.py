"""An explanation in words, for the terminal and the dashboard. It begins with the answer and ends with what to do."""

import operator
from collections.abc import Iterator
from itertools import takewhile

from tpi import text
from tpi.formats.why import Change, Comparison, Explanation, Group, LogError, Phase, SweepExplanation, Why
from tpi.jobs.descriptions import local_time
from tpi.node.why.evidence import brief
from tpi.node.why.slowness import label

_MOST_NAMED, _MOST_GROUPS, _MOST_PHASES = 6, 12, 8
_CONTEXT = 15  # Characters.


def as_text(found: Why) -> str:
    paragraphs = _of_sweep(found) if "groups" in found else _of_job(found)
    return text.printable("\n\n".join("\n".join(lines) for lines in paragraphs if lines))


def _of_job(found: Explanation) -> Iterator[list[str]]:
    yield [f"Job {found['id']}: {found['status']}. {found['answer']}"]
    if error := found["error"]:
        yield [_place(error), *(f"    {line}" for line in error["lines"])]
    yield _phases(found["phases"])
    yield [each["text"] for each in found["findings"]] + found["notes"]
    if found["comparison"]:
        yield list(_comparison(found["comparison"], found["id"]))
    if len(found["advice"]) > 1:
        yield ["What to do:", *(f"  - {each}" for each in found["advice"])]
    else:
        yield [f"What to do: {each}" for each in found["advice"]]


def _place(error: LogError) -> str:
    where = f"worker {error['worker']}" + (f" ({error['node']})" if error["node"] else "")
    if error["rank"] is not None:
        where = f"rank {error['rank']}, on {where}"
    if error["attempt"] > 1:
        where += f", in attempt {error['attempt']}"
    if not error["message"]:
        return f"The last lines of {where}:"
    if error["source"]:
        where += f", at {error['source']}"
    others = [f"{error['same']} more had the same"] if error["same"] else []
    if error["echoes"] and error["kind"] != "contact":
        others.append(f"{error['echoes']} more only lost contact")
    return f"From {where}" + (f" ({'; '.join(others)}):" if others else ":")


def _phases(phases: list[Phase]) -> list[str]:
    """The longest, in their order."""
    least = max(0.5, min(sorted(phase["seconds"] for phase in phases)[-_MOST_PHASES:], default=0))
    rows = []
    for phase in [phase for phase in phases if phase["seconds"] >= least][:_MOST_PHASES]:
        before = "" if phase["before"] is None else f" (last good run: {text.duration(phase['before'])})"
        rows.append(f"  {text.duration(phase['seconds']):>9}  {label(phase)}{before}")
    return rows


def _change(change: Change) -> str:
    values = change["before"], change["after"]
    same = sum(takewhile(bool, map(operator.eq, values[0] or "", values[1] or "")))
    cut = same - _CONTEXT if same > 2 * _CONTEXT else 0  # Long values may differ only near their ends.
    before, after = (value and brief(f"…{value[cut:]}" if cut else value) for value in values)
    if before is None:
        return f"{change['name']} {after} (new)"
    return f"{change['name']} {before} " + ("(gone)" if after is None else f"-> {after}")


def _code(comparison: Comparison) -> str | None:
    parts, commit, files = [], comparison["commit"], comparison["files"]
    if commit and commit["before"] != commit["after"]:
        parts.append(_change(commit))
    if files and files["count"]:
        named = [f"{path} {how}" for path, how in files["paths"].items()][:_MOST_NAMED]
        more = files["count"] - len(named)
        parts.append(", ".join(named) + (f" and {text.count(more, 'more file')}" if more else ""))
    return "; ".join(parts) if parts or files else None


def _comparison(comparison: Comparison, job: str) -> Iterator[str]:
    def listed(changes: list[Change] | None) -> str | None:
        return None if changes is None else text.some(map(_change, changes), _MOST_NAMED)

    parts = {
        "code": _code(comparison),
        "settings": listed(comparison["settings"]),
        "packages": listed(comparison["packages"]),
        "cluster": listed(comparison["cluster"]),
    }
    yield f"Since the last good run, {comparison['job']} of {local_time(comparison['created'])}:"
    yield from (f"  {name.capitalize():9} {changes}" for name, changes in parts.items() if changes)
    for title, value in (("Same", ""), ("Unknown", None)):
        if names := [name for name, changes in parts.items() if changes == value]:
            yield f"  {title:9} {', '.join(names)}"
    if parts["code"]:
        yield f"  `tpi job diff {comparison['job']} {job}` shows the lines."


def _group(group: Group) -> Iterator[str]:
    values = " ".join(f"{name}={value}" for name, value in group["values"].items())
    who = text.count(len(group["jobs"]), "job") + (f" with {values}" if values else "")
    yield f"{who}: {group['status']}" + (f": {group['cause']}" if group["cause"] else "")
    yield f"    {text.some(group['jobs'], 3)}"


def _of_sweep(found: SweepExplanation) -> Iterator[list[str]]:
    yield [f"Sweep {found['id']}: {found['answer']}"]
    more = len(found["groups"]) - _MOST_GROUPS
    rest = [f"`--json` has {text.count(more, 'more group')}."] if more > 0 else []
    yield [line for group in found["groups"][:_MOST_GROUPS] for line in _group(group)] + rest
    yield from _of_job(found["example"])
