"""`tpi cost`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpi import text
from tpi.cli import after_command, terminal
from tpi.cli.options import Json, OptionalClusterId
from tpi.errors import BadInput
from tpi.formats.descriptor import FIRST_GROUP
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.cost.rows import ClusterRow, GroupRow, JobRow, Report, TagRow, TeamRow, UserRow

app = typer.Typer()

_TABLES = ("cluster", "group", "storage", "user", "team", "tag", "job")
_JOBS_SHOWN = 10

_Row = dict[str, object]  # Each cell under its column's title.


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _time_and_cost(row: "ClusterRow | GroupRow | UserRow | TeamRow | TagRow | JobRow") -> _Row:
    return {"NODE TIME": text.duration(row["node_seconds"]), "COST": text.dollars(row["cost"])}


def _idle(row: "ClusterRow | GroupRow") -> _Row:
    return {"IDLE": _percent(row["idle_share"]), "IDLE COST": text.dollars(row["idle_cost"])}


def _cluster_rows(clusters: "list[ClusterRow]") -> list[_Row]:
    has_standing_costs, rows = any(cluster["standing_cost"] != 0 for cluster in clusters), []
    for cluster in clusters:
        row: _Row = {"CLUSTER": cluster["id"], "STATUS": cluster["status"], **_time_and_cost(cluster)}
        row |= _idle(cluster)
        if has_standing_costs:
            row["STANDING COST"] = text.dollars(cluster["standing_cost"])
        rows.append(row)
    return rows


def _tables(report: "Report", *, in_full: bool) -> dict[str, list[_Row]]:
    jobs = report["jobs"] if in_full else report["jobs"][:_JOBS_SHOWN]
    teams = report["teams"] if in_full or any(row["team"] for row in report["teams"]) else []
    mixed = {row["uuid"] for row in report["groups"] if row["group"] != FIRST_GROUP}
    return {
        "cluster": _cluster_rows(report["clusters"]),
        "group": [
            {"CLUSTER": row["cluster"], "GROUP": row["group"], **_time_and_cost(row), **_idle(row)}
            for row in report["groups"]
            if in_full or row["uuid"] in mixed
        ],
        "storage": [
            {
                "STORAGE": row["id"],
                "STATUS": row["status"],
                "CLUSTERS": ",".join(row["clusters"]),
                "COST": text.dollars(row["cost"]),
            }
            for row in report["storage"]
        ],
        "user": [{"USER": row["user"], "JOBS": row["jobs"], **_time_and_cost(row)} for row in report["users"]],
        "team": [{"TEAM": row["team"], "JOBS": row["jobs"], **_time_and_cost(row)} for row in teams],
        "tag": [{"TAG": row["tag"], "JOBS": row["jobs"], **_time_and_cost(row)} for row in report["tags"]],
        "job": [
            {"JOB": row["id"], "CLUSTER": row["cluster"], "USER": row["user"], **_time_and_cost(row)} for row in jobs
        ],
    }


def _total(report: "Report") -> str:
    line = f"Total: {text.dollars(report['total'])}"
    if unpriced := report["unpriced"] + report["unpriced_storage"]:
        line += f", and an unknown amount for {text.some(unpriced)}"
    if report["idle_share"] is not None:
        line += f". Workers were idle for {_percent(report['idle_share'])} of their time"
    return f"{line}."


@app.command()
@after_command.only_reminds
def cost(
    cluster: OptionalClusterId = None,
    by: Annotated[str | None, typer.Option(metavar="|".join(_TABLES), help="Only this table, in full.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE|TIME", help="Such as 2026-12-01, or 7d.")] = None,
    json: Json = False,
) -> None:
    """Report what clusters and storage have cost so far, and who and what used them."""
    from tpi.cost import report as library

    if by not in (None, *_TABLES):
        raise BadInput(f"--by {by}: expected one of {', '.join(_TABLES)}.")
    report = library.report(Workspace.current(), cluster, library.parse_since(since) if since else 0)
    for warning in report["warnings"]:
        terminal.warn(warning)
    if json:
        terminal.show_json(report)
        return
    for name, rows in _tables(report, in_full=bool(by)).items():
        if rows and by in (None, name):
            terminal.show_table(list(rows[0]), (list(row.values()) for row in rows))
            terminal.show("")
    if len(report["jobs"]) > _JOBS_SHOWN and not by:
        terminal.say(f"`--by job` shows all {len(report['jobs']):,} jobs.")
    terminal.show(_total(report))
    terminal.say("This is an estimate. Traffic, requests and networks are not in it.")
