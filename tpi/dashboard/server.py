"""Serving the dashboard on loopback."""

import contextlib
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from nicegui import app, ui
from starlette.responses import PlainTextResponse

from tpi.dashboard import board, clusters_page, drafts, frame, job_page, jobs_page, new_job, terminal, transfers
from tpi.dashboard.guard import SCRIPT, Guard
from tpi.errors import TpiError
from tpi.workspace.folder import Workspace

_PAGES: dict[str, Callable[..., object]] = {
    "/": jobs_page.page,
    "/new": new_job.page,
    "/jobs/{job}": job_page.page,
    "/jobs/{job}/{tab}": job_page.page,
    "/clusters": clusters_page.page,
}


def serve(port: int, on_ready: Callable[[str], None], *, browser: bool = False) -> None:
    """Serve until Ctrl-C. `on_ready` gets the address, which has the token. A `port` of 0 is any that is free."""
    Workspace.current()  # If it is wrong, that is better said here than on every page.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise TpiError(f"--port {port}: {reason}. Leave it out, and a free one is taken.") from None
    board.BOARD.poll()
    for path, page in _PAGES.items():
        ui.page(path)(page)
    site = FastAPI(openapi_url=None)
    site.include_router(transfers.router)
    ui.run_with(
        site,
        title="tpi",
        favicon=frame.ICON,
        dark=None,
        tailwind=False,
        reconnect_timeout=30,
        binding_refresh_interval=None,
        gzip_middleware_factory=None,
        show_welcome_message=False,
    )
    guard = Guard(site, listener.getsockname()[1])
    ui.add_head_html(SCRIPT, shared=True)
    app.config.socket_io_js_query_params.update(guard.socket_query)
    # NiceGUI's own page for this has the socket's key, and anyone may ask for a library that is missing.
    app.add_exception_handler(404, lambda *_: PlainTextResponse("The dashboard has no such page.", 404))

    def ready() -> None:
        on_ready(guard.address())
        if browser:
            threading.Thread(target=webbrowser.open, args=(guard.address(once=True),), daemon=True).start()

    app.on_startup(ready)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    config = uvicorn.Config(guard, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    finally:
        terminal.close_all()
        drafts.discard_all()
