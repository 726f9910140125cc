"""The `uv` that a job calls. It has the real one use the job's environment as the project's `.venv`."""

import contextlib
import os
import shutil
from pathlib import Path

from tpi.node.environments import packages, programs, reuse, uv_install
from tpi.node.environments.context import Context
from tpi.node.environments.pip_arguments import NotUnderstood
from tpi.node.environments.uv_install import UvPipInstall, UvSync

# With these, it changes no environment or another one.
_ELSEWHERE = {"--dry-run", "--check", "--help", "-h", "--script", "--system", "--target", "--prefix"}
_FROM_STDIN = {"-", "/dev/stdin"}  # It can be read only once.
_OF_A_PROJECT = ("sync", "run", "add", "remove", "lock", "tree", "export", "version")


def main(words: list[str], context: Context) -> int | list[str]:
    """Gives the exit status, or a command to become."""
    command = [_real(context), *words]
    start = next((index for index, word in enumerate(words) if word not in ("-q", "--quiet", "-v", "--verbose")), 0)
    verb, *rest = words[start:] or [""]
    is_plain = (_ELSEWHERE | _FROM_STDIN).isdisjoint(word.partition("=")[0] for word in rest)
    if verb == "venv" and _asks_for_the_usual(rest, context) and _link(Path.cwd(), context):
        return 0
    if [verb, *rest[:1]] == ["pip", "install"] and is_plain and _installs_into_the_jobs(rest, context):
        return reuse.make(UvPipInstall(_by_own_path(command, context), context.scratch), context)
    project = uv_install.project_of(rest) if verb in _OF_A_PROJECT else None
    if not project or not _use_for(project, context):
        return command
    if verb == "sync" and is_plain:
        if not context.state["has_synced"] and packages.of(context.prefix):
            command.insert(start + 2, "--inexact")  # Elsewhere, what pip has installed would not be in `.venv`.
        context.state["has_synced"] = True
        return reuse.make(UvSync(command, project), context)
    if verb == "run" and not context.state["has_synced"]:
        with contextlib.suppress(NotUnderstood):
            sync = UvSync([command[0], *uv_install.sync_before(rest)], project)
            context.state["has_synced"] = True
            return reuse.make(sync, context) or command
    return command


def _python(words: list[str]) -> str | None:
    return uv_install.value_of("--python", words) or uv_install.value_of("-p", words)


def _is_the_jobs_python(python: str, context: Context) -> bool:
    """`python` is a version, a program or an environment."""
    version = packages.python_version(context.prefix, {}) or ""
    is_version = python.removeprefix("python") in (version, version.rpartition(".")[0])
    return is_version or any(_is_the_jobs(path, context) for path in (python, python.rpartition("/bin/")[0]))


def _asks_for_the_usual(words: list[str], context: Context) -> bool:
    """Whether `uv venv` with these would make a `.venv` with the job's Python."""
    python = _python(words)
    usual = {".venv", "--seed", "-q", "--quiet", "--python", "-p", python, f"--python={python}"}
    return set(words) <= usual and (not python or _is_the_jobs_python(python, context))


def _installs_into_the_jobs(words: list[str], context: Context) -> bool:
    python = _python(words) or os.environ.get("UV_PYTHON")
    is_active = _is_the_jobs(os.environ.get("VIRTUAL_ENV"), context)
    return is_active and (not python or _is_the_jobs_python(python, context))


def _by_own_path(command: list[str], context: Context) -> list[str]:
    """Name the environment itself. Through `.venv`, uv would write this job's folder into each program's `#!` line."""
    os.environ["VIRTUAL_ENV"] = os.environ["UV_PYTHON"] = own = str(context.prefix)
    python = _python(command)
    return [own if word == python else word for word in command if word != f"--python={python}"]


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
    chosen = os.environ.get("UV_PROJECT_ENVIRONMENT")
    if not (_is_the_jobs(chosen, context) if chosen else _link(project, context)):
        return False
    os.environ["UV_PROJECT_ENVIRONMENT"] = str(context.prefix)
    return True


def _link(folder: Path, context: Context) -> bool:
    """Make `.venv` a link to the job's environment, for scripts that name it. Gives whether it is one now.

    Only the job's first project gets that environment, or a second's sync would remove the packages of the first.
    """
    link = folder / ".venv"
    if (context.prefix / "conda-meta").is_dir():
        return False
    if context.state["link"] in (None, str(link)):
        with contextlib.suppress(OSError):  # It is something else, or the folder is read-only.
            if link.is_symlink() and not link.exists():  # An earlier attempt's.
                link.unlink()
            link.symlink_to(context.prefix)
            context.state["link"] = str(link)
            context.write()
    return _is_the_jobs(str(link), context)
