"""The stack file of a cluster that was made for one job: git never sees it, and it goes with the cluster."""

from tpi.files import locked, write_if_changed
from tpi.workspace import stacks
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace


def keep_out_of_git(workspace: Workspace, stack: str, listed: bool = True) -> None:
    """In a .gitignore that lists itself, unless the workspace has its own."""
    file = workspace.stack_file(stack)
    ignore, entry = file.with_name(".gitignore"), f"/{file.name}"
    with locked(workspace.state_folder() / ".gitignore.lock"):
        lines = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else ["/.gitignore"]
        lines = [line for line in lines if line != entry] + [entry] * listed
        write_if_changed(ignore, "".join(f"{line}\n" for line in lines))


def remove(workspace: Workspace, stack: str) -> None:
    Engine(workspace, stacks.home_of(workspace, stack)).call("stack", "rm", "--yes", "--preserve-config", stack)
    workspace.stack_file(stack).unlink(missing_ok=True)
    keep_out_of_git(workspace, stack, listed=False)
