"""`tpi cost`."""

from typing import Annotated, Any

import typer

from tpi import text
from tpi.cli import terminal
from tpi.cli.options import Json, OneOrNone
from tpi.errors import BadInput

app = typer.Typer()

_WAYS = ("cluster", "user", "tag", "job")
_JOBS_SHOWN = 10


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _table(way: str, rows: list[dict[str, Any]]) -> None:
    first: dict[str, Any] = {
        "cluster": {"CLUSTER": "id", "STATUS": "status"},
        "user": {"USER": "user", "JOBS": "jobs"},
        "tag": {"TAG": "tag", "JOBS": "jobs"},
        "job": {"JOB": "id", "CLUSTER": "cluster", "USER": "user"},
    }[way]
    idle = way == "cluster"
    terminal.show_table(
        [*first, "NODE TIME", "COST", *["IDLE", "IDLE COST"] * idle],
        (
            [*(row[key] for key in first.values()), text.duration(row["node_seconds"]), text.dollars(row["cost"])]
            + ([_percent(row["idle_share"]), text.dollars(row["idle_cost"])] if idle else [])
            for row in rows
        ),
    )


@app.command()
def cost(
    cluster: OneOrNone = None,
    by: Annotated[str | None, typer.Option(metavar="|".join(_WAYS), help="Only this table, in full.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE|TIME", help="Such as 2026-12-01, or 7d.")] = None,
    json: Json = False,
) -> None:
    """Report what clusters have cost so far, and who and what used them."""
    from tpi import cost as library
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
        if rows := report[f"{way}s"]:
            _table(way, rows[:_JOBS_SHOWN] if way == "job" and not by else rows)
            terminal.show("")
    if len(report["jobs"]) > _JOBS_SHOWN and not by:
        terminal.say(f"`--by job` shows all {len(report['jobs']):,} jobs.")
    unknown = f", and an unknown amount for {text.some(report['unpriced'])}" * bool(report["unpriced"])
    idle = f" Workers were idle for {_percent(report['idle_share'])} of their time." * (
        report["idle_share"] is not None
    )
    terminal.show(f"Total: {text.dollars(report['total'])}{unknown}.{idle}")
    terminal.say("This counts the time that nodes were on. Disks, storage and traffic are not in it.")
