"""The `uv` that a job calls. It has the real one use the job's environment as the project's `.venv`."""

import contextlib
import os
import shutil
from pathlib import Path

from tpi.node.environments import programs, reuse, uv_install
from tpi.node.environments.context import Context
from tpi.node.environments.pip_arguments import NotUnderstood
from tpi.node.environments.uv_install import UvPipInstall, UvSync

# With these, it changes no environment or another one.
_ELSEWHERE = {"--dry-run", "--check", "--help", "-h", "--script", "--system", "--target", "--prefix", "--python", "-p"}
_OF_A_PROJECT = ("sync", "run", "add", "remove", "lock", "tree", "export", "version")


def main(words: list[str], context: Context) -> int | list[str]:
    """Gives the exit status, or a command to become."""
    command = [_real(context), *words]
    start = next((index for index, word in enumerate(words) if word not in ("-q", "--quiet", "-v", "--verbose")), 0)
    verb, *rest = words[start:] or [""]
    is_plain = _ELSEWHERE.isdisjoint(word.partition("=")[0] for word in rest)
    if verb == "venv" and set(rest) <= {".venv", "--seed", "-q", "--quiet"} and _link(Path.cwd(), context):
        return 0
    if [verb, *rest[:1]] == ["pip", "install"] and is_plain and _is_the_jobs(os.environ.get("VIRTUAL_ENV"), context):
        return reuse.make(UvPipInstall(command, context.scratch), context)
    project = uv_install.project_of(rest) if verb in _OF_A_PROJECT else None
    if not project or not _use_for(project, context):
        return command
    if verb == "sync" and is_plain:
        context.state["has_synced"] = True
        return reuse.make(UvSync(command, project), context)
    if verb == "run" and not context.state["has_synced"]:
        with contextlib.suppress(NotUnderstood):
            sync = UvSync([command[0], *uv_install.sync_before(rest)], project)
            context.state["has_synced"] = True
            return reuse.make(sync, context) or command
    return command


def _real(context: Context) -> str:
    """One that the job has installed, or else the node's."""
    path = os.pathsep.join(folder for folder in os.get_exec_path() if not folder.startswith(str(context.folder)))
    found = shutil.which("uv", path=path)
    is_launcher = found and os.path.getsize(found) < 1 << 16
    return found if found and not is_launcher else str(programs.uv())


def _is_the_jobs(environment: str | None, context: Context) -> bool:
    return bool(environment) and os.path.realpath(environment or "") == os.path.realpath(context.prefix)


def _use_for(project: Path, context: Context) -> bool:
    """Have uv take the job's environment for this project's, unless the job has given that another."""
    if chosen := os.environ.get("UV_PROJECT_ENVIRONMENT"):
        return _is_the_jobs(chosen, context)
    if (context.prefix / "conda-meta").is_dir() or not _link(project, context):
        return False
    os.environ["UV_PROJECT_ENVIRONMENT"] = str(context.prefix)
    return True


def _link(folder: Path, context: Context) -> bool:
    """Make `.venv` a link to the job's environment, for scripts that name it. Gives whether it is one now."""
    link = folder / ".venv"
    with contextlib.suppress(OSError):  # It is something else, or the folder is read-only.
        if link.is_symlink() and not link.exists():  # An earlier attempt's.
            link.unlink()
        link.symlink_to(context.prefix)
        context.state["links"].append(str(link))
        context.write()
    return _is_the_jobs(str(link), context)
