"""`tpi cost`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from tpi import text
from tpi.cli import terminal
from tpi.cli.options import Json, OneOrNone
from tpi.errors import BadInput

app = typer.Typer()

_WAYS = ("cluster", "storage", "user", "tag", "job")
_JOBS_SHOWN = 10


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _plain(value: Any) -> Any:
    return ",".join(value) if isinstance(value, list) else value


def _table(way: str, rows: list[dict[str, Any]]) -> None:
    first: dict[str, Any] = {
        "cluster": {"CLUSTER": "id", "STATUS": "status"},
        "storage": {"STORAGE": "id", "STATUS": "status", "CLUSTERS": "clusters"},
        "user": {"USER": "user", "JOBS": "jobs"},
        "tag": {"TAG": "tag", "JOBS": "jobs"},
        "job": {"JOB": "id", "CLUSTER": "cluster", "USER": "user"},
    }[way]
    columns: list[tuple[str, str, Callable[[Any], Any]]] = [(title, key, _plain) for title, key in first.items()]
    if way != "storage":
        columns.append(("NODE TIME", "node_seconds", text.duration))
    columns.append(("COST", "cost", text.dollars))
    if way == "cluster":
        columns += [("IDLE", "idle_share", _percent), ("IDLE COST", "idle_cost", text.dollars)]
        if any(row["standing_cost"] != 0 for row in rows):
            columns.append(("STANDING COST", "standing_cost", text.dollars))
    terminal.show_table(
        [title for title, _, _ in columns], ([shown(row[key]) for _, key, shown in columns] for row in rows)
    )


@app.command()
def cost(
    cluster: OneOrNone = None,
    by: Annotated[str | None, typer.Option(metavar="|".join(_WAYS), help="Only this table, in full.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE|TIME", help="Such as 2026-12-01, or 7d.")] = None,
    json: Json = False,
) -> None:
    """Report what clusters and storage have cost so far, and who and what used them."""
    from tpi.cost import report as library
    from tpi.workspace.folder import Workspace

    if by not in (None, *_WAYS):
        raise BadInput(f"--by {by}: expected one of {', '.join(_WAYS)}.")
    report = library.report(Workspace.current(), cluster, library.moment(since) if since else 0)
    for warning in report["warnings"]:
        terminal.complain("warning", "yellow", warning)
    if json:
        terminal.show_json(report)
        return
    for way in [by] if by else _WAYS:
        if rows := report[way if way == "storage" else f"{way}s"]:
            _table(way, rows[:_JOBS_SHOWN] if way == "job" and not by else rows)
            terminal.show("")
    if len(report["jobs"]) > _JOBS_SHOWN and not by:
        terminal.say(f"`--by job` shows all {len(report['jobs']):,} jobs.")
    unpriced = report["unpriced"] + report["unpriced_storage"]
    unknown = f", and an unknown amount for {text.some(unpriced)}" if unpriced else ""
    idle = f" Workers were idle for {_percent(report['idle_share'])} of their time." * (
        report["idle_share"] is not None
    )
    terminal.show(f"Total: {text.dollars(report['total'])}{unknown}.{idle}")
    terminal.say("This is an estimate. Traffic, requests and networks are not in it.")
