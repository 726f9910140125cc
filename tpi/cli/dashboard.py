"""`tpi dashboard`."""

import importlib.util
from typing import Annotated

import typer

from tpi.cli import logs, terminal
from tpi.errors import TpiError

app = typer.Typer()


@app.command()
def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. [default: any that is free]")] = 0,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
) -> None:
    """Serve a web page of jobs, clusters and storage on this machine, until Ctrl-C. Prints its address."""
    if not importlib.util.find_spec("nicegui"):
        raise TpiError("The dashboard needs one more package: `pip install 'nicegui>=4.2,<5'`, beside tpi.")
    from tpi.dashboard import server
    from tpi.remote import waiting

    waiting.is_shown = False  # The pages say which cluster does not answer.
    if not terminal.switches.debug:
        logs.show_errors_of("tpi.dashboard")  # A page that has hit a bug says to look here.

    def on_ready(address: str) -> None:
        terminal.show(address)
        terminal.say("Whoever has this address can act as you. Ctrl-C stops the dashboard.")

    server.serve(port, on_ready, browser=browser)
