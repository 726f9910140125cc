"""Root's notes of the jobs that a restore has brought, which the ledger lacks. Anyone can read them."""

import re
from collections.abc import Iterator
from typing import Any

from tpi.files import read_json, write_json
from tpi.formats import layout
from tpi.node.jobs.records import FINAL, JOB_ID

TIMES = ("created", "started", "ended")
_TIME = re.compile(r"[\d:.TZ-]{24}")


def add(user: str, jobs: dict[str, dict[str, Any]]) -> None:
    """`jobs` comes from their owner's process, so nothing of it is passed on as it is."""
    checked = {
        name: {"status": job["status"]} | {key: job[key] if _TIME.fullmatch(str(job[key])) else None for key in TIMES}
        for name, job in jobs.items()
        if JOB_ID.fullmatch(name) and job["status"] in FINAL
    }
    for name in checked:
        (layout.DELETED / f"{user}.{name}").unlink(missing_ok=True)
    if checked:
        layout.RESTORED.mkdir(exist_ok=True)
        write_json(file := layout.RESTORED / f"{user}.json", (read_json(file) or {}) | checked)


def jobs() -> Iterator[dict[str, Any]]:
    for file in sorted(layout.RESTORED.glob("[!.]*.json")):
        yield from ({"id": name, "user": file.stem, **job} for name, job in read_json(file).items())
