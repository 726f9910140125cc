"""What `tpi job why` says."""

from nicegui import ui

from tpi import api
from tpi.dashboard import widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.tabs.context import Context
from tpi.jobs import why_text
from tpi.node.jobs.records import FINAL

_EVERY = 10  # Seconds, until the job has ended.


def build(context: Context) -> None:
    def fetch() -> str:
        found = api.Job(context.id).why()
        feed.every = float("inf") if found["status"] in FINAL else _EVERY
        return why_text.as_text(found)

    feed: Feed[str] = Feed(fetch, _EVERY)
    widgets.live(feed, lambda said: ui.label(said).classes("code panel"))
