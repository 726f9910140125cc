"""What every page has around it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Request
from nicegui import ui
from starlette.datastructures import QueryParams

from tpi.dashboard.widgets import div

ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="7" fill="#4f5bd5"/>'
    '<path d="M8 11h16M13 11v12M20 11v12" stroke="#fff" stroke-width="3" stroke-linecap="round"/></svg>'
)
_STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
_THEME = "tpi-theme"
_SECTIONS = {"Jobs": "/", "Clusters and storage": "/clusters"}

for _control in (ui.input, ui.textarea, ui.select, ui.input_chips, ui.number):
    _control.default_props("outlined dense")
ui.button.default_props("no-caps unelevated")
ui.table.default_props("flat wrap-cells")


@contextlib.contextmanager
def page(request: Request, title: str, section: str = "Jobs") -> Iterator[None]:
    """Draw the header, and then the body of the `with` as the page's content."""
    ui.page_title(f"{title} · tpi")
    ui.add_head_html(f"<style>{_STYLE}</style>")
    ui.colors(primary="#5561dd", negative="#d1344b", positive="#1a8754", dark="#1b1e26", dark_page="#12141a")
    dark = ui.dark_mode({"dark": True, "light": False}.get(request.cookies.get(_THEME, "")))

    async def switch_theme() -> None:
        dark.value = not await ui.run_javascript("Quasar.Dark.isActive", timeout=10)
        ui.run_javascript(f"document.cookie = '{_THEME}={'dark' if dark.value else 'light'}; path=/; max-age=31536000'")

    with ui.element("header").classes("bar"):
        ui.link("tpi", "/").classes("brand")
        for name, address in _SECTIONS.items():
            ui.link(name, address).classes("section here" if name == section else "section")
        ui.space()
        ui.button(icon="contrast", on_click=switch_theme, color=None).props('flat round aria-label="Light or dark"')
        ui.button("New job", icon="add").props("href=/new")
    with div("page"):
        yield


def keep_in_address(path: str, **values: object) -> None:
    """Put a page's choices in the browser's address, so that a reload shows the same."""
    query = urlencode({key: value for key, value in values.items() if value not in (None, "", [])}, doseq=True)
    ui.navigate.history.replace(f"{path}?{query}" if query else path)


def number_in(query: QueryParams, name: str) -> int | None:
    """A choice from the address, if it is a small whole number."""
    given = query.get(name, "")
    return int(given) if given.isdecimal() and len(given) < 9 else None
