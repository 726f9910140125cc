"""A user's saved environments, on a node's own disk.

    tpi-envs-UID/saved/KEY/NAME/files/      the environment as it was installed, which no job ever runs in
                                note.json
                                ready/*/    copies, one of which a job takes by renaming it
                                used/*/     copies that jobs have given back, and may have changed

A job thus has files of its own, which it can change as it likes, and as a rule waits for no copying. `upkeep` repairs
the used copies, and makes spare ones. Nothing is synced, so KEY differs after each boot.
"""

import contextlib
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from tpi.errors import TpiError
from tpi.files import locked, remove_tree, walk, write_json
from tpi.formats import parsing
from tpi.formats.installed import Packages
from tpi.node.environments import packages
from tpi.node.environments.install import Offers
from tpi.node.hardware import local_disk

log = logging.getLogger(__name__)


class Note(TypedDict):
    made: float
    made_by: str  # The job's id, or its sweep's.
    added: Packages
    offers: Offers | None  # None if it repeats an earlier install, and so says nothing of today's versions.
    files: int
    size: int
    scratch: str  # The name of the folder that it was installed in.
    naming_scratch: list[str]  # The files and links that have that name in them, such as a program's `#!` line.


def _run(*command: str | Path, accepted: tuple[int, ...] = (0,)) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode not in accepted:
        raise TpiError(done.stderr.decode(errors="replace").partition("\n")[0])
    return done.stdout


def _copy(source: Path, target: Path) -> None:
    _run("cp", "--archive", "--reflink=auto", "--no-preserve=links", source, target)


def _changed_since(stamp: int) -> list[str]:
    """For `find`. No program can set a file's ctime back."""
    return ["-newerct", f"@{stamp // 10**9}.{stamp % 10**9:09d}"]


def stamp_now(scratch: Path) -> int:
    """The time by the disk's own clock, which lags behind the system's."""
    (file := scratch / "stamp").touch()
    return file.stat().st_ctime_ns


def is_unchanged(environment: Path, stamp: int, files: int) -> bool:
    """Whether it has so many files, as `packages.count_files` counts them, and none was written since the stamp.

    Those of the job's own projects are left out.
    """
    try:
        listed = _run(
            *("find", environment, "-name", "__pycache__", "-prune", "-o", "!", "-type", "d"),
            *("(", *_changed_since(stamp), "-printf", r"!%P\0", "-o", "-printf", r".%P\0", ")"),
        )
    except TpiError:  # The job has removed it, or is removing something from it.
        return False
    own = packages.project_files(environment)
    marks = [entry[0] for entry in os.fsdecode(listed).split("\0")[:-1] if entry[1:] not in own]
    return "!" not in marks and len(marks) == files


class Saved:
    """One saved environment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files, self.ready, self.used = folder / "files", folder / "ready", folder / "used"
        self.note = parsing.loads(Note, (folder / "note.json").read_bytes(), folder)

    def last_used(self) -> float:
        return (self.folder / "note.json").stat().st_mtime

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Keeps `upkeep` from removing it."""
        return locked(self.folder / "lock", shared=True)

    def take(self, target: Path, scratch: Path) -> None:
        """Put a copy at `target`, to be used in `scratch`."""
        with self.in_use():
            os.utime(self.folder / "note.json")
            if not _move_one(self.ready, target) and not self.repair_one(target):
                self.copy(target)
        local_disk.ask_for_upkeep()
        _relocate(target, self.note, scratch.name)

    def give_back(self, copy: Path, stamp: int) -> None:
        """`stamp` is from when the copy was last known to be unchanged."""
        if copy.is_dir() and not copy.is_symlink():
            copy.rename(self.used / f"{stamp}-{os.urandom(4).hex()}")

    def copy(self, target: Path) -> None:
        _copy(self.files, target)

    def repair_one(self, target: Path) -> bool:
        """Move a used copy to `target` and undo what its job did to it. Gives whether there was one."""
        if not (name := _move_one(self.used, target)):
            return False
        try:
            _run("find", target, "!", "-type", "d", *_changed_since(int(name.partition("-")[0])), "-delete")
            _run("rsync", "--archive", "--delete", "--modify-window=-1", f"{self.files}/", target)
        except TpiError as error:  # The job has closed one of its folders, say.
            log.info("A used environment is dropped: %s", error)
            remove_tree(target)
            return False
        return True


def _move_one(folder: Path, target: Path) -> str | None:
    """Gives its name. Of the jobs that try for one copy, the kernel lets one have it."""
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            (folder / name).rename(target)
            return name
    return None


def _relocate(copy: Path, note: Note, scratch: str) -> None:
    """All scratch folders' names have one length, so this works on conda's binaries too."""
    for name in note["naming_scratch"]:
        path = copy / name
        if path.is_symlink():
            target = os.readlink(path).replace(note["scratch"], scratch)
            path.unlink()
            path.symlink_to(target)
        else:
            content, mode = path.read_bytes(), path.stat().st_mode
            path.unlink()  # It may be read-only.
            path.write_bytes(content.replace(note["scratch"].encode(), scratch.encode()))
            path.chmod(mode)


def _naming(name: str, folder: Path) -> list[str]:
    # Python corrects the path in a compiled module as it loads that.
    files = _run("grep", "-rlFZ", "--exclude=*.pyc", "--", name, folder, accepted=(0, 1))
    links = _run("find", folder, "-lname", f"*{name}*", "-print0")
    return [os.path.relpath(os.fsdecode(path), folder) for path in (files + links).split(b"\0") if path]


def has_room(size: int) -> bool:
    """Whether so many bytes leave the disk a tenth of its size, or 10 GiB, for what jobs write."""
    disk = shutil.disk_usage(local_disk.local())
    return disk.free - size > min(disk.total // 10, 10 << 30)


def shelf(key: str) -> Path:
    """Where the results of one install are."""
    folder = local_disk.environments() / "saved" / key
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)  # `upkeep` removes one that has long been empty.
    return folder


def on(shelf: Path) -> list[Saved]:
    """The newest first."""
    return sorted(_readable(shelf), key=lambda saved: -saved.note["made"])


def _readable(shelf: Path) -> Iterator[Saved]:
    for note in shelf.glob("*/note.json"):
        try:
            yield Saved(note.parent)
        except (OSError, parsing.Damaged) as error:  # It has just been removed, or is from before a power cut.
            log.debug("%s", error)


def save(
    environment: Path, shelf: Path, before: Saved | None, made_by: str, added: Packages, offers: Offers | None
) -> Saved:
    """Keep a copy of a job's environment. `before` is what it was before its last install."""
    size = sum(entry.stat(follow_symlinks=False).st_size for _, entry in walk(environment))
    if not has_room(2 * size):
        raise TpiError("the node's disk is nearly full")
    scratch = environment.parent
    remove_tree(draft := scratch / "saving")
    for name in ("ready", "used"):
        (draft / name).mkdir(parents=True)
    try:
        if before:
            with before.in_use():
                options = ["--archive", "--modify-window=-1", f"--link-dest={before.files}"]
                _run("rsync", *options, f"{environment}/", draft / "files")
        else:
            _copy(environment, draft / "files")
        packages.remove_projects(draft / "files")
        note = Note(
            made=time.time(),
            made_by=made_by,
            added=added,
            offers=offers,
            files=packages.count_files(draft / "files"),
            size=size,
            scratch=scratch.name,
            naming_scratch=_naming(scratch.name, draft / "files"),
        )
        write_json(draft / "note.json", note, durable=False)
        saved = Saved(draft.rename(shelf / os.urandom(8).hex()))
    finally:
        remove_tree(draft)
    local_disk.ask_for_upkeep()
    return saved
