"""Moving restored files into folders that their owner may be changing. Root does, and follows no symlink."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tpi.files import dir_fd_and_name, walk
from tpi.formats import layout
from tpi.node.jobs import gc, records

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_IN_THE_WAY = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.ELOOP, errno.ENOENT, errno.EISDIR)


def hand_over(folder: Path, uid: int) -> None:
    """Give all in a folder to a user, while only root can reach it. That clears any setuid bit or capability."""
    for path, entry in walk(folder):
        found = entry.stat(follow_symlinks=False)
        with dir_fd_and_name(f"{folder}/{path}") as (parent, name):
            if stat.S_ISBLK(found.st_mode) or stat.S_ISCHR(found.st_mode):
                os.unlink(name, dir_fd=parent)
            else:
                gid = layout.USERS_GID if found.st_gid == layout.USERS_GID else uid
                os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)


@contextlib.contextmanager
def opened(top: Path, folder: str) -> Iterator[int]:
    """A descriptor of a folder below `top`, reached through no symlink."""
    here = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in folder.split("/"):
            outer, here = here, os.open(name, _FOLDER, dir_fd=here)
            os.close(outer)
        yield here
    finally:
        os.close(here)


def move(source: Path, target: Path, path: str, *, replace: bool) -> bool:
    """Move `path` from one tree to the other. Gives False, and changes nothing, if something is in the way."""
    folder, _, name = path.rpartition("/")
    try:
        with opened(source, folder) as old, opened(target, folder) as new:
            is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=old).st_mode)
            if replace:
                _make_way(new, name, is_folder)
            if replace or is_folder:  # A folder takes the place of nothing but an empty one.
                os.rename(name, name, src_dir_fd=old, dst_dir_fd=new)
            else:
                os.link(name, name, src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _IN_THE_WAY:
            raise
        return False
    return True


def _make_way(folder: int, name: str, for_a_folder: bool) -> None:
    """Clear the place for what is restored. A folder is only set aside, and an old job left to `collect`."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return
    if is_folder:
        mark, is_a_job = os.urandom(3).hex(), for_a_folder and records.JOB_ID.fullmatch(name)
        aside = f"{gc.TRASH}{name}{mark}" if is_a_job else f"{name[:50]}.before-restore-{mark}"
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    elif for_a_folder:
        os.unlink(name, dir_fd=folder)
