"""The Pythons that jobs ask for. One that a node lacks comes from conda-forge, once for each user, to its own disk.

Each is a folder, which is whole once it has `python`, a link to the interpreter. It cannot be made elsewhere and
moved, since conda writes its path into its files. Whoever uses one holds VERSION.lock, shared.
"""

import contextlib
import logging
import os
import platform
import re
import stat
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

from tpi.errors import BadInput, TpiError
from tpi.files import locked, remove_tree, walk
from tpi.formats import layout
from tpi.node import interpreters
from tpi.node.environments import programs
from tpi.node.environments.python_versions import wanted as wanted
from tpi.node.environments.waiting import CheckStop, Ended, Waiter
from tpi.node.hardware import local_disk

log = logging.getLogger(__name__)

_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_SEEDED = re.compile(r"(pip|setuptools|pkg_resources|_distutils_hack|distutils-precedence\.pth)(-.*-info)?")
_UNREACHED = re.compile(r"Download error|Failed to retrieve|Subdir \S+ not loaded|Unable to read repo", re.I)
_UNSOLVED = "Could not solve for environment specs"

_in_use = contextlib.ExitStack()  # Never closed: a worker's process ends with its job.


class Python(NamedTuple):
    executable: Path
    version: str  # Such as 3.12.4.
    seed: Path  # Has pip and setuptools, unpacked, and nothing else.

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]


class NoSuchPython(BadInput):
    """conda-forge has answered, and lacks this version."""


def provide(version: str | None, check_stop: CheckStop) -> Python:
    """This version, or the node's own. It stays on the node for as long as this process lives."""
    if version is None or version in (interpreters.OWN_VERSION, platform.python_version()):
        return Python(Path(sys.executable).resolve(), platform.python_version(), layout.SEED)
    folder, waiter = _folder() / version, Waiter(f"installing Python {version}", check_stop)
    _in_use.enter_context(waiter.locked(Path(f"{folder}.lock"), shared=True))
    if not (folder / "python").exists():
        with waiter.locked(Path(f"{folder}.installing")):
            if not (folder / "python").exists():
                _install(folder, version, waiter)
    os.utime(folder)
    return Python((folder / "python").resolve(), (folder / "version").read_text(), folder / "seed")


def tidy(unused_for: float) -> None:
    """Remove those of this user's Pythons that are not in use, and that no job has asked for in so many seconds."""
    for lock in local_disk.local().glob(f"tpi-pythons-{os.getuid()}/*.lock"):
        folder = lock.with_suffix("")
        try:
            if time.time() - (_folder() / folder.name).stat().st_mtime > unused_for:
                with locked(lock, wait=False):
                    (folder / "python").unlink(missing_ok=True)
                    remove_tree(folder)
        except (BlockingIOError, FileNotFoundError):  # It is in use, or gone.
            pass
        except (OSError, TpiError) as error:
            log.warning("%s could not be removed: %s", folder, error)


def private_caches(folder: Path) -> dict[str, str]:
    """The variables that have micromamba keep all that it downloads in this folder."""
    folder.mkdir(exist_ok=True)
    return dict.fromkeys(("MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS", "XDG_CACHE_HOME"), str(folder))


def require_on_conda_forge(version: str, scratch: Path, waiter: Waiter) -> None:
    """Raises NoSuchPython, or TpiError if that cannot be told. Installs nothing."""
    _create(scratch / "prefix", version, scratch / "downloads", waiter, "--dry-run")


def why_unsolvable(ended: Ended) -> str:
    """micromamba's reason, if it has read its channels and found no solution. With one unread, it says the same."""
    if not ended.code or _UNREACHED.search(ended.output):
        return ""
    return textwrap.dedent(ended.output.partition(f"{_UNSOLVED}\n")[2].partition("critical libmamba")[0])


def _folder() -> Path:
    return local_disk.private("tpi-pythons")


def _install(folder: Path, version: str, waiter: Waiter) -> None:
    remove_tree(folder)  # What a job that was killed left.
    folder.mkdir()
    prefix, variables = folder / "prefix", programs.node_variables()
    try:
        nodes = interpreters.find(version)  # Then the environment is made only for its pip.
        if not nodes or waiter.run([nodes, "-I", "-m", "venv", prefix], variables, folder).code:
            remove_tree(prefix)
            _download(prefix, version, waiter)
        executable = (prefix / "bin/python3").resolve()
        asked = waiter.run([executable, "-I", "-c", "import sys; print(*sys.version_info[:3], sep='.')"], {}, folder)
        if asked.code:
            raise TpiError(f"Python {version} does not run on this node: {asked.last_line}")
        (folder / "version").write_text(asked.last_line)
        (folder / "seed").mkdir()
        for entry in list(prefix.glob(f"lib/python{asked.last_line.rpartition('.')[0]}/site-packages/*")):
            if _SEEDED.fullmatch(entry.name):
                entry.rename(folder / "seed" / entry.name)
        for note in folder.glob("seed/*/direct_url.json"):  # `pip freeze` would name a folder of conda-forge's builder.
            note.unlink()
        _protect(folder)
        waiter.run(["sync", "--file-system", folder], variables, folder)
        (folder / "python").symlink_to(executable)
    except BaseException:
        remove_tree(folder)
        raise


def _download(prefix: Path, version: str, waiter: Waiter) -> None:
    downloads = prefix.with_name("downloads")
    try:
        _create(prefix, version, downloads, waiter)
    except NoSuchPython:
        if version.count(".") == 1:
            raise
        # conda-forge has passed over a few patches. Only uv insists on one, and it has another source.
        _create(prefix, version.rpartition(".")[0], downloads, waiter)
    remove_tree(downloads)
    if _CERTIFICATES.exists():  # It trusts whom the node trusts, a site's own authority included.
        (prefix / "ssl/cert.pem").unlink(missing_ok=True)
        (prefix / "ssl/cert.pem").symlink_to(_CERTIFICATES)
    for linker in prefix.glob("compiler_compat/ld"):  # conda's own does not find the node's libraries.
        linker.unlink()


def _create(prefix: Path, version: str, downloads: Path, waiter: Waiter, *options: str) -> None:
    variables = programs.node_variables() | private_caches(downloads)
    create = ["create", "--yes", "--no-pin", "--override-channels", "--channel=conda-forge", f"--prefix={prefix}"]
    command = [str(programs.micromamba(waiter.check_stop)), *create, *options, f"python={version}", "pip", "setuptools"]
    ended = waiter.run(command, variables, downloads)
    if why_unsolvable(ended):
        raise NoSuchPython(
            f'python = "{version}": the nodes have {interpreters.OWN_VERSION}, and conda-forge has no {version}. '
            'Choose a version that has been released, such as "3.12", or remove the key to use theirs.'
        )
    if ended.code:
        why = next((line for line in ended.output.splitlines() if _UNREACHED.search(line)), ended.last_line).strip()
        raise TpiError(
            programs.without_logins(
                f"Python {version} could not be installed from conda-forge: `{why}`. "
                "If the nodes cannot reach that, set `channel_alias` in /etc/conda/.condarc to a mirror."
            )
        )


def _protect(folder: Path) -> None:
    """Make all below it read-only, but for Python's caches of compiled modules."""
    for path, entry in walk(folder):
        if not entry.is_symlink() and entry.name != "__pycache__":
            os.chmod(folder / path, stat.S_IMODE(entry.stat().st_mode) & ~0o222)
