"""A job's scalars in a terminal: their plots, and the list of jobs that is sorted by one."""

import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from tpi import text
from tpi.cli import plots, terminal
from tpi.jobs import descriptions

if TYPE_CHECKING:
    from tpi.formats.job_status import Job
    from tpi.formats.scalars import Scalar

Sort = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The best first, by the last value of a scalar such as loss. Add :best for its best, or :low or :high.",
    ),
]

_SHOWN, _LONGEST_NAME, _LONGEST_TITLE = 30, 36, 50


def _cut(name: str, longest: int) -> str:
    return text.path(name.replace("\n", "\\n"), longest)


def show_ranking(jobs: "list[Job]") -> None:
    """The jobs of one sweep have a column for each of its variables."""
    from tpi.jobs import ranking

    first = next(filter(None, (job.get("score") for job in jobs)), None)
    sweeps = [job["sweep"] for job in jobs if job["sweep"]]
    is_one_sweep = len(sweeps) == len(jobs) and len({sweep["id"] for sweep in sweeps}) == 1

    def row(job: "Job") -> list[object]:
        numbers: list[object] = [None] * 3
        if score := job.get("score"):
            numbers = [ranking.number(score["last"]), ranking.number(score["best"]), ranking.position(score)]
        title = _cut(job["title"] or "".join(job["commands"][-1:]), _LONGEST_TITLE)
        about = [f"{title} {descriptions.values(job)}".strip()]
        if is_one_sweep and job["sweep"]:
            about = [job["sweep"]["values"].get(name, "") for name in sweeps[0]["values"]]
        return [job["id"], job["status"], *numbers, descriptions.duration(job), *about]

    about = list(sweeps[0]["values"]) if is_one_sweep else ["TITLE"]
    axis = first["axis"].upper() if first else "STEP"
    terminal.show_table(["ID", "STATUS", "LAST", "BEST", axis, "TIME", *about], map(row, jobs))
    if first:
        terminal.say(ranking.explain(first))


def plot(scalars: "list[Scalar]", height: int) -> None:
    """Each from its lowest value to its highest. NaN is a gap."""
    from tpi.jobs import ranking
    from tpi.node.jobs.scalars.names import better

    labels = [_cut(scalar["name"], _LONGEST_NAME) for scalar in scalars[:_SHOWN]]
    margin = max(20, *(len(label) + 1 for label in labels))
    width = max(10, shutil.get_terminal_size().columns - margin - 50)
    terminal.show(f"{'Scalars':{2 + margin + width}}" + "".join(f"{h:>12}" for h in ("LAST", "MIN", "MAX", "STEP")))
    for label, scalar in zip(labels, scalars, strict=False):
        worst = min if better(scalar["name"]) == "high" else max
        values = plots.by_step(scalar["steps"], scalar["values"], width, worst)
        finite = [value for value in scalar["values"] if value is not None]
        bottom, top = min(finite, default=0), max(finite, default=0)
        above = [None if value is None else value / 2 - bottom / 2 for value in values]  # Halves cannot overflow.
        *upper, last = plots.draw(above, top / 2 - bottom / 2, height)
        for number, row in enumerate(upper):
            terminal.show(f"{'' if number else ranking.number(top):>{margin}}  {row}".rstrip())
        at = ranking.position(scalar) if scalar["axis"] == "step" else f"{scalar['axis']} {ranking.position(scalar)}"
        numbers = [*map(ranking.number, (scalar["last"], scalar["min"], scalar["max"])), at]
        terminal.show(f"  {label:{margin}}{last}" + "".join(f" {each:>11}" for each in numbers))
    if len(scalars) > _SHOWN:
        terminal.say(f"--only NAME shows some of the other {len(scalars) - _SHOWN:,} scalars.")
