"""The file beside a pulled sweep's folders that says which had which values."""

import csv
import io
import re
from pathlib import Path

from tpi.formats.job_status import Job
from tpi.jobs.progress import Reporter

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.A)


def _cell(value: str) -> str:
    """A spreadsheet would run what begins like a formula, unless an apostrophe comes first."""
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def render(jobs: list[Job]) -> bytes:
    """A row for each job. It has nothing that changes as they run, so that a later pull finds it up to date."""
    values = {job["id"]: job["sweep"]["values"] if job["sweep"] else {} for job in jobs}
    names = list(dict.fromkeys(name for each in values.values() for name in each))
    rows = [["folder", *names], *([job, *(each.get(name, "") for name in names)] for job, each in values.items())]
    table = io.StringIO()
    csv.writer(table).writerows(map(_cell, row) for row in rows)
    return table.getvalue().encode(errors="backslashreplace")


def write(folder: Path, sweep: str, jobs: list[Job], reporter: Reporter) -> str | None:
    """Write `SWEEP.csv` and give its path, unless something else has that name."""
    path, content = folder.resolve() / f"{sweep}.csv", render(jobs)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        if not path.is_file() or path.stat().st_size != len(content) or path.read_bytes() != content:
            reporter.warn(f"{path} is not this sweep's list as it now is, and was kept. Move it to get that list.")
            return None
    return str(path)
