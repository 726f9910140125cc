"""Offering, after a command that changed a stack, to move state that is in an earlier backend or only on a laptop."""

import typer

from tpi import text
from tpi.cli import terminal
from tpi.errors import TpiError
from tpi.files import read_or_empty, write_if_changed
from tpi.formats.providers import traits_of
from tpi.lifecycle import state_move
from tpi.workspace import backend, stacks
from tpi.workspace.folder import Workspace


def offer_to_move() -> None:
    """Ask whoever is at the terminal. A no holds for those stacks. This never fails the command."""
    try:
        _offer(Workspace.current())
    except TpiError as error:
        terminal.say(str(error))
    except typer.Abort:
        terminal.say("")


def _offer(workspace: Workspace) -> None:
    declined, left_behind = workspace.state_folder() / "move-declined", _left_behind(workspace)

    def ask(question: str) -> None:
        if not typer.confirm(text.printable(question), err=True):
            write_if_changed(declined, " ".join(left_behind))
            raise TpiError("Nothing was moved. `tpi state move` does it later.")

    if set(left_behind) - set(read_or_empty(declined).split()):
        state_move.move(workspace, None, ask, terminal.say, source=None, region=None)


def _left_behind(workspace: Workspace) -> list[str]:
    is_unchosen, names = backend.is_unchosen(workspace), []
    for stack in stacks.read(workspace).values():
        provider = stack.identity.get("provider")
        is_billed_from_a_laptop = is_unchosen and provider and traits_of(provider).state_in_s3
        if stack.identity and (stack.earlier_backend or is_billed_from_a_laptop):
            names.append(stack.name)
    return names
