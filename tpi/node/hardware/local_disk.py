"""A job's folders on the node's own disk."""

import contextlib
import logging
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, remove_tree
from tpi.formats import layout

log = logging.getLogger(__name__)

FALLBACK = Path("/var/tmp")
KEEP_UNUSED_FOR = 7 * 86_400  # Less than systemd lets a file in /var/tmp age, so that none goes missing from an image.
ENVIRONMENTS = "tpi-envs"
WANTED = "wanted"  # Among a user's environments: tells the node daemon that there is upkeep to do.


def local() -> Path:
    """The node's fast disk, if it has one."""
    return layout.SCRATCH if layout.SCRATCH.is_dir() else FALLBACK


def images() -> Path:
    """Where this user's images are unpacked."""
    return private("tpi-images")


def environments() -> Path:
    """Where this user's environments are saved."""
    return private(ENVIRONMENTS)


def downloads(program: str) -> Path:
    """For an installer's cache, which is too large and too slow on the state volume."""
    return environments() / "downloads" / program


def private(kind: str) -> Path:
    """This user's folder of a kind."""
    folder = local() / f"{kind}-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_own_folder(folder):
        raise TpiError(f"{folder} belongs to someone else")
    return folder


def _is_own_folder(path: Path) -> bool:
    found = path.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def scratch_name(job: str, slurm_id: str) -> str:
    """Slurm's epilog knows the folder by its end. All have one length, so that an environment can move between them."""
    return f"tpi-{job}-{os.urandom(8).hex()[len(slurm_id) :]}-{slurm_id}"


@contextlib.contextmanager
def scratch(name: str) -> Iterator[Path]:
    """A private folder that is discarded afterwards. Its lock shows `tidy` that it is in use."""
    folder = local() / name
    folder.mkdir(mode=0o700)
    try:
        with locked(folder / "lock"):
            yield folder
    finally:
        try:
            discard(folder)
        except (OSError, TpiError) as error:  # Slurm's epilog removes it, as root.
            log.warning("A job's scratch folder stays for now: %s", error)


def place_in_trash() -> Path:
    """A new name in this user's trash, which upkeep empties."""
    (trash := environments() / "trash").mkdir(exist_ok=True)
    return trash / os.urandom(8).hex()


def discard(folder: Path) -> None:
    """Be rid of a folder at once, if it exists. Removing a large one can take a minute."""
    with contextlib.suppress(FileNotFoundError):
        folder.rename(place_in_trash())
    ask_for_upkeep()


def ask_for_upkeep() -> None:
    (environments() / WANTED).touch()


def has_jobs() -> bool:
    """Whether this user has a job on the node."""
    return any(os.access(folder, os.W_OK) for folder in local().glob("tpi-j-*"))


def tidy(keep_images_for: float) -> None:
    """Remove what this user's killed jobs left, and their images that no job has used for so many seconds."""
    for other in local().glob("tpi-j-*"):
        _remove_if_unused(other, other / "lock", 60)
    for image in local().glob(f"tpi-images-{os.getuid()}/*"):
        _remove_if_unused(image, image.with_suffix(".lock"), keep_images_for)


def _remove_if_unused(folder: Path, lock: Path, seconds: float) -> None:
    try:
        if _is_own_folder(folder) and time.time() - folder.stat().st_mtime > seconds:
            with locked(lock, wait=False):
                remove_tree(folder.rename(folder.with_suffix(".old")))  # Half of an image must not look whole.
    except (BlockingIOError, FileNotFoundError):  # It is in use, or another job has just removed it.
        pass
    except OSError as error:
        log.warning("%s could not be removed: %s", folder, error)
