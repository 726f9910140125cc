"""What the tabs of one page share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nicegui import ui
from starlette.datastructures import QueryParams

from tpi.dashboard import frame, widgets
from tpi.dashboard.feeds import Feed
from tpi.formats.job_status import Job
from tpi.jobs.monitoring import Reply
from tpi.node.jobs.records import FINAL

ALL = -1  # In a select of workers.


@dataclass
class Context:
    id: str
    job: Feed[Job]
    query: QueryParams  # As the page was loaded.
    _choices: dict[str, dict[str, object]] = field(default_factory=dict)

    @property
    def status(self) -> str | None:
        return self.job.value["status"] if self.job.value else None

    def keep_in_address(self, tab: str, **choices: object) -> None:
        """Put the open tab in the browser's address, with the choices made on it so far."""
        self._choices.setdefault(tab, {}).update(choices)
        frame.keep_in_address(f"/jobs/{self.id}/{tab}", **self._choices[tab])

    def feed(self, ask: Callable[[], Reply]) -> Feed[Reply]:
        """A feed of one of `observe`'s replies, which is asked for until the job has ended."""

        def fetch() -> Reply:
            reply = ask()
            made.every = float("inf") if reply["job"]["status"] in FINAL else 2
            return reply

        made: Feed[Reply] = Feed(fetch, 2)
        return made

    def worker_select(self, on_change: Callable[[], object], *, with_all: bool = True) -> ui.select:
        """A choice of worker, whose options follow the job's placement."""
        first = frame.number_in(self.query, "worker")
        if first is None:
            first = ALL if with_all else 0
        options = {first: str(first)}
        if with_all:
            options[ALL] = "All"
        select = ui.select(options, label="Worker", value=first)

        def follow() -> None:
            nodes = self.job.value["workers"] if self.job.value else []
            widgets.add_options(select, {rank: f"{rank} ({node})" for rank, node in enumerate(nodes)})

        widgets.poll_while_shown(follow)
        return select.classes("filter").on_value_change(on_change)


def worker_of(select: ui.select) -> int | None:
    return None if select.value == ALL else int(select.value)
