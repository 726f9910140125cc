"""Each worker's node, status, allocation, hardware and current use."""

from tpi.dashboard import widgets
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.formats.job_verbs import WorkersReply
from tpi.jobs import monitoring, readings

_COLUMNS = {
    "id": "Worker",
    "node": "Node",
    "status": "Status",
    "allocation": "Allocation",
    "hardware": "Hardware",
    **{f"use{number}": label for number, label in enumerate(readings.USE)},
}


def build(context: Context) -> None:
    def update(reply: WorkersReply) -> None:
        table.rows = [
            {
                "id": worker["id"],
                "node": worker["node"],
                "status": worker["status"],
                "allocation": readings.allocation(worker),
                "hardware": safe(readings.hardware(worker)),
                **{f"use{number}": use for number, use in enumerate(readings.use(worker))},
            }
            for worker in reply["workers"]
        ]
        table.set_visibility(bool(table.rows))
        nothing.set_visibility(not table.rows)

    widgets.on_change(context.feed(lambda: monitoring.workers(context.id)), update)
    table = widgets.table(_COLUMNS, [], status="status").set_visibility(False)
    with widgets.div("panel").set_visibility(False) as nothing:
        widgets.empty("memory", "No workers", "A job gets them when Slurm places it on its nodes.")
