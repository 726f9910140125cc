"""What the tabs of one page share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nicegui import ui
from starlette.datastructures import QueryParams

from tpi.dashboard import frame, widgets
from tpi.dashboard.feeds import Feed
from tpi.jobs.client import Job
from tpi.node.jobs.records import FINAL

ALL = -1  # Workers.


@dataclass
class Context:
    id: str
    job: Feed[Job]
    query: QueryParams  # As the page was loaded.
    _choices: dict[str, dict[str, object]] = field(default_factory=dict)

    @property
    def status(self) -> str | None:
        return str(self.job.value["status"]) if self.job.value else None

    def number(self, name: str) -> int | None:
        return int(given) if (given := self.query.get(name, "")).isdecimal() and len(given) < 9 else None

    def keep_in_address(self, tab: str, **choices: object) -> None:
        self._choices.setdefault(tab, {}).update(choices)
        frame.keep_in_address(f"/jobs/{self.id}/{tab}", **self._choices[tab])

    def feed(self, ask: Callable[[], dict[str, Any]]) -> Feed[dict[str, Any]]:
        """Of one of `observe`'s replies, until the job has ended."""

        def fetch() -> dict[str, Any]:
            reply = ask()
            made.every = float("inf") if reply["job"]["status"] in FINAL else 2
            return reply

        made = Feed(fetch, 2)
        return made

    def worker_select(self, on_change: Callable[[], object], *, with_all: bool = True) -> ui.select:
        """Its options follow the job's placement."""
        first = (ALL if with_all else 0) if (given := self.number("worker")) is None else given
        select = ui.select({first: str(first)} | ({ALL: "All"} if with_all else {}), label="Worker", value=first)

        def follow() -> None:
            nodes = (self.job.value or {}).get("workers", ())
            widgets.offer(select, {rank: f"{rank} ({node})" for rank, node in enumerate(nodes)})

        widgets.while_shown(follow)
        return select.classes("filter").on_value_change(on_change)


def worker_of(select: ui.select) -> int | None:
    return None if select.value == ALL else int(select.value)
