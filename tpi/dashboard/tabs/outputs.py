"""The outputs, to download."""

from nicegui import ui

from tpi import text
from tpi.dashboard import transfers, widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.dashboard.widgets import div
from tpi.jobs import descriptions, stream
from tpi.node.jobs.records import FINAL

_SHOWN = 5000


def build(context: Context) -> None:
    """Those of a running job are listed only on request, since that reads them all."""
    feed, had_ended = Feed(lambda: stream.Files(context.id, "outputs")), context.status in FINAL

    def notice_the_end() -> None:
        nonlocal had_ended
        if not had_ended and (had_ended := context.status in FINAL):
            feed.refresh()

    def draw(files: stream.Files) -> None:
        with div("line"):
            amount = descriptions.amount(
                {"files": len(files.entries), "size": sum(e.get("size", 0) for e in files.entries)}
            )
            widgets.note(amount + ("" if files.are_saved else ", as the job has them so far"))
            ui.space()
            ui.button("Refresh", icon="refresh", on_click=feed.refresh, color=None).props("flat")
            if files.entries:
                button = ui.button("Download all", icon="download").props("download")
                button.props["href"] = transfers.address(context.id, "outputs")
        for warning in files.warnings:
            widgets.banner(warning, "info")
        if files.written:
            with div("line"):
                widgets.note(safe(f"Beside its outputs, the job wrote {descriptions.written(files.written)}."))
                button = ui.button("Download all it wrote", icon="download", color=None).props("flat download")
                button.props["href"] = transfers.address(context.id, "all")
            widgets.note(f"Files that hold credentials come only with `tpi job pull {context.id} --all`.")
        if not files.entries:
            with div("panel"):
                widgets.empty("inventory_2", "No outputs", "Files that match the job's `outputs` are listed here.")
            return
        rows = [
            {"id": safe(entry["path"]), "size": safe(f"a link to {entry['link']}")}
            if "link" in entry
            else {
                "id": safe(entry["path"]),
                "size": text.size(entry["size"]),
                "sha256": entry["sha256"][:16],
                "href": transfers.address(context.id, "outputs", entry["path"]),
            }
            for entry in files.entries[:_SHOWN]
        ]
        widgets.table({"id": "File", "size": "Size", "sha256": "SHA-256"}, rows, 50, id="download")
        more = f"The first {_SHOWN:,} are listed. " * (len(files.entries) > _SHOWN)
        widgets.note(f"{more}`tpi job pull {context.id}` brings them all, and resumes if it is cut off.")

    widgets.live(feed, draw)
    widgets.while_shown(notice_the_end)
