"""The timeline."""

from typing import Any

from tpi.dashboard import widgets
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.jobs import descriptions, observe

_COLUMNS = {"time": "Time", "kind": "Kind", "message": "What happened", "attempt": "Attempt", "node": "Node"}


def build(context: Context) -> None:
    def draw(events: list[dict[str, Any]]) -> None:
        rows = [
            event
            | {
                "time": descriptions.local_time(event["time"]),
                "kind": event["status"] if event["kind"] == "status" else event["kind"].title(),
                "message": safe(event["message"]),
            }
            for event in events
        ]
        widgets.table(_COLUMNS, rows, 200, kind="status")

    widgets.live(context.feed(lambda: observe.events(context.id)), lambda reply: draw(reply["events"]))
