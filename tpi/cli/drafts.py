"""`--dry-run` and `--no-apply`, of `create` and `edit`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tpi.cli import terminal
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.spec.stack_file import Spec, StackFile


def show(
    workspace: Workspace,
    planned: "Mapping[str, tuple[StackFile, Spec]]",
    *,
    new: bool,
    write: bool,
    json: bool,
    as_list: bool = False,
) -> None:
    """Print the estimate of each edited stack file, and with `write` save it."""
    from tpi.plan import drafts

    found = drafts.draft(workspace, planned, new=new, write=write, say=terminal.say)
    if json:
        terminal.show_json(found if as_list else found[0])
    else:
        terminal.show("\n".join(each["estimate"] for each in found))
    terminal.say("Nothing was applied. See `tpi plan`." if write else "Nothing was written.")
