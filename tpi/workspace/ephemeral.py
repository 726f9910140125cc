"""The stack file of a cluster that was made for one job: git never sees it, and it goes with the cluster."""

from tpi.files import locked, write_if_changed
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.pulumi_cli import PulumiCli


def keep_out_of_git(workspace: Workspace, stack: str, listed: bool = True) -> None:
    """List the stack's file in stacks/.gitignore, or take it off that. A new .gitignore lists itself too."""
    file = workspace.stack_file(stack)
    ignore, entry = file.with_name(".gitignore"), f"/{file.name}"
    with locked(workspace.state_folder() / ".gitignore.lock"):
        lines = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else ["/.gitignore"]
        lines = [line for line in lines if line != entry]
        if listed:
            lines.append(entry)
        write_if_changed(ignore, "".join(f"{line}\n" for line in lines))


def remove(workspace: Workspace, stack: str) -> None:
    """Remove a stack that has been destroyed from the backend, and its file."""
    PulumiCli(workspace, stacks.backend_of(workspace, stack)).call("stack", "rm", "--yes", "--preserve-config", stack)
    workspace.stack_file(stack).unlink(missing_ok=True)
    keep_out_of_git(workspace, stack, listed=False)
