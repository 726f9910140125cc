"""The timeline."""

from tpi.dashboard import widgets
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.formats.job_monitoring import Event
from tpi.formats.job_verbs import EventsReply
from tpi.jobs import descriptions, monitoring

_COLUMNS = {"time": "Time", "kind": "Kind", "message": "What happened", "attempt": "Attempt", "node": "Node"}


def _row(event: Event) -> widgets.Row:
    return {
        **event,
        "time": descriptions.local_time(event["time"]),
        "kind": event["status"] if event["kind"] == "status" else event["kind"].title(),
        "message": safe(event["message"]),
    }


def build(context: Context) -> None:
    def draw(reply: EventsReply) -> None:
        widgets.table(_COLUMNS, [_row(event) for event in reply["events"]], 200, kind="status")

    widgets.live(context.feed(lambda: monitoring.events(context.id)), draw)
