"""The outputs, to download."""

from nicegui import ui

from tpi import text
from tpi.dashboard import transfers, widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.dashboard.widgets import div
from tpi.formats.job_files import Entry
from tpi.jobs import descriptions, stream
from tpi.node.jobs.records import FINAL

_SHOWN = 5000


def _row(job: str, entry: Entry) -> widgets.Row:
    if "link" in entry:
        return {"id": safe(entry["path"]), "size": safe(f"a link to {entry['link']}")}
    return {
        "id": safe(entry["path"]),
        "size": text.size(entry["size"]),
        "sha256": entry["sha256"][:16],
        "href": transfers.address(job, "outputs", entry["path"]),
    }


def build(context: Context) -> None:
    """Draw the tab. A running job's outputs are listed again only on request, since that reads them all."""
    feed, had_ended = Feed(lambda: stream.Files(context.id, "outputs")), context.status in FINAL

    def notice_the_end() -> None:
        nonlocal had_ended
        if not had_ended and context.status in FINAL and feed.version:
            had_ended = True
            if not (feed.value and feed.value.are_saved):
                feed.refresh()

    def draw(files: stream.Files) -> None:
        with div("line"):
            size = sum(entry["size"] for entry in files.entries if "link" not in entry)
            amount = descriptions.amount({"files": len(files.entries), "size": size})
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
        rows = [_row(context.id, entry) for entry in files.entries[:_SHOWN]]
        widgets.table({"id": "File", "size": "Size", "sha256": "SHA-256"}, rows, 50, id="download")
        more = f"The first {_SHOWN:,} are listed. " if len(files.entries) > _SHOWN else ""
        widgets.note(f"{more}`tpi job pull {context.id}` brings them all, and resumes if it is cut off.")

    widgets.live(feed, draw)
    widgets.poll_while_shown(notice_the_end)
