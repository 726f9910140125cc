"""Root's notes of the jobs that a restore has brought, which the ledger lacks. Anyone can read them."""

import re
from collections.abc import Iterator
from pathlib import Path

from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.job_status import RestoredJob
from tpi.node.jobs.records import FINAL, JOB_ID

_TIME = re.compile(r"[\d:.TZ-]{24}")


def _time(moment: str | None) -> str | None:
    return moment if moment and _TIME.fullmatch(moment) else None


def add(user: str, jobs: dict[str, RestoredJob]) -> None:
    """Note a user's restored jobs. `jobs` comes from their own process, so nothing of it is passed on as it is."""
    checked = {
        name: RestoredJob(
            status=job["status"],
            created=_time(job["created"]),
            started=_time(job["started"]),
            ended=_time(job["ended"]),
        )
        for name, job in jobs.items()
        if JOB_ID.fullmatch(name) and job["status"] in FINAL
    }
    for name in checked:
        (layout.DELETED / f"{user}.{name}").unlink(missing_ok=True)
    if checked:
        layout.RESTORED.mkdir(exist_ok=True)
        file = layout.RESTORED / f"{user}.json"
        write_json(file, _read(file) | checked)


def _read(file: Path) -> dict[str, RestoredJob]:
    return parsing.read(dict[str, RestoredJob], file) or {}


def jobs() -> Iterator[tuple[str, str, RestoredJob]]:
    """Every restored job, after its id and its owner."""
    for file in sorted(layout.RESTORED.glob("[!.]*.json")):
        yield from ((name, file.stem, job) for name, job in _read(file).items())
