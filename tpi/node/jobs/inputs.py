"""A job's inputs in its working folders. `input_sources` brings them to its record.

The record keeps each under `inputs/`, as hard links to the source's files, which take no room and outlast the source.
A working folder has real folders, and for each file a symlink that leads there through a read-only mount. So the job
can add, replace and remove files, and can change none that another job has. A file that its own `outputs` ask for is
one that it means to write, and so is a copy.
"""

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tpi.errors import TpiError
from tpi.files import CHUNK, lstat, parents, readlink, short_path, walk
from tpi.formats import layout
from tpi.formats.job_inputs import WithInputs
from tpi.formats.parsing import Damaged
from tpi.node.jobs import copying, patterns
from tpi.node.jobs.records import Attempt, Record, is_sweep

COPIES = "Copying the inputs that `outputs` also match"


class Input(NamedTuple):
    """What one job gives to another. A sweep that is named in `inputs` makes one for each of its jobs."""

    path: str  # In the working folder.
    source: str
    subpath: str  # Among the source's outputs. Empty for all of them.

    def kept_in(self, record: Record) -> Path:
        """The folder in which a record has it, at its subpath. It exists only once it is whole."""
        return record.inputs / f"{self.source}-{hashlib.sha256(os.fsencode(self.subpath)).hexdigest()[:8]}"


def expand(path: str, reference: str, jobs: list[str]) -> list[Input]:
    """The inputs of one entry of `inputs`. A sweep is laid out as a pull would."""
    named, _, subpath = reference.partition("/")
    return [Input(f"{path}/{job}/{subpath}".rstrip("/") if is_sweep(named) else path, job, subpath) for job in jobs]


def listed_in(job: WithInputs) -> list[Input]:
    entries, sources = job["spec"].get("inputs", {}).items(), job.get("sources", {})
    return [each for path, reference in entries for each in expand(path, reference, sources.get(reference, []))]


def copy_chooser(outputs: list[str]) -> Callable[[str], bool]:
    """A test of whether the input at a path is a copy: `outputs` ask for it, by more than a pattern such as `**`."""
    rules = [rule for rule in patterns.parse(outputs) if rule.negated or rule.text.strip("*?./ ")]
    rule_for_folder = functools.cache(lambda folder: patterns.last_match(rules, folder, True))

    def is_copied(path: str) -> bool:
        rule = patterns.last_match(rules, path, False) or next(filter(None, map(rule_for_folder, parents(path))), None)
        return rule is not None and not rule.negated

    return is_copied if rules else lambda _: False


def read_only(place: str | Path) -> str:
    """The name under which no job can change this file of the state volume."""
    return f"{layout.READ_ONLY_STATE}{str(place).removeprefix(str(layout.STATE))}"


class Inputs:
    """Those that a record has."""

    def __init__(self, record: Record) -> None:
        self._record, self._outputs = record, list[str]()
        self._kept: dict[str, str] = {}  # Where each is, by its path in a working folder.
        if record.inputs.exists():
            with contextlib.suppress(Damaged):  # They then count as written, and nothing is lost.
                job = record.read(WithInputs)
                self._outputs = job["spec"]["outputs"]
                self._kept = {each.path: str(each.kept_in(record) / each.subpath) for each in listed_in(job)}

    def _original(self, path: str) -> str | None:
        if self._kept and (top := next((name for name in (path, *parents(path)) if name in self._kept), None)):
            return self._kept[top] + path.removeprefix(top)
        return None

    def has_folder(self, path: str) -> bool:
        if not (original := self._original(path)):
            return False
        with short_path(original) as short:
            return os.path.isdir(short)

    def is_untouched(self, folder: Path, path: str) -> bool:
        """Whether this file or symlink of a working folder is an input, as that was put there."""
        if not (original := self._original(path)):
            return False
        try:
            found, kept = lstat(place := f"{folder}/{path}"), lstat(original)
            if stat.S_ISLNK(found.st_mode):
                return readlink(place) == _link_for(original, kept)
        except OSError:  # The job has added or removed it.
            return False
        return stat.S_ISREG(found.st_mode) and (found.st_size, found.st_mtime_ns) == (kept.st_size, kept.st_mtime_ns)

    def size_before_appending(self, path: str, file: IO[bytes]) -> int:
        """The size of the input at this path, if `file` is that with more added, and otherwise 0."""
        if not (original := self._original(path)) or not os.path.isfile(original):
            return 0
        with open(original, "rb") as kept:
            size = 0
            while data := kept.read(CHUNK):
                if data != os.pread(file.fileno(), len(data), size):
                    return 0
                size += len(data)
        return size if os.fstat(file.fileno()).st_size > size else 0

    def entries(self) -> Iterator[tuple[str, str, os.stat_result]]:
        """Each folder, file and symlink, parents first: its path in a working folder, its original, and its lstat."""
        for top, kept in self._kept.items():
            found = lstat(kept)
            yield top, kept, found
            for path, entry in walk(kept) if stat.S_ISDIR(found.st_mode) else ():
                yield f"{top}/{path}", f"{kept}/{path}", entry.stat(follow_symlinks=False)

    def room_for_copies(self) -> int:
        is_copied = copy_chooser(self._outputs)
        files = ((path, found) for path, _, found in self.entries() if stat.S_ISREG(found.st_mode))
        return sum(copying.room_for(found) for path, found in files if is_copied(path))

    def put_in(self, folder: Path, *, lasts: bool = True) -> None:
        """Add those that a working folder lacks. What the job has put in the place of one stays."""
        is_copied, draft = copy_chooser(self._outputs if lasts else []), self._record.inputs / f"for-{folder.name}"
        filling = _Filling(folder)
        for path, original, found in self.entries():
            if stat.S_ISDIR(found.st_mode):
                filling.enter(path)
            elif filling.enter(path.rpartition("/")[0]):
                # It is there already, or the job has closed the folder.
                with contextlib.suppress(FileExistsError, PermissionError), short_path(f"{folder}/{path}") as place:
                    if stat.S_ISLNK(found.st_mode) or not is_copied(path):
                        os.symlink(_link_for(original, found), place)
                        filling.note(path, found)
                    elif not os.path.lexists(place):
                        draft.unlink(missing_ok=True)
                        copying.copy(original, str(draft), found)
                        draft.rename(place)
                        filling.note(path, found, is_a_copy=True)
        filling.set_times()


def _link_for(original: str, found: os.stat_result) -> str:
    return readlink(original) if stat.S_ISLNK(found.st_mode) else read_only(original)


class _Filling:
    """A working folder that inputs are put in. Scripts find their newest checkpoint by its times, which must hold."""

    def __init__(self, root: Path) -> None:
        self._root, self._is_open = root, {"": True}
        self._folders: dict[str, int] = {}  # Each one's time as it was entered, or 0 if it is new.
        self._changed: dict[str, int] = {}  # The time for each copy, and for each folder that has gained something.

    def enter(self, path: str) -> bool:
        """Whether there is such a folder now. A symlink, which could lead to storage, is none."""
        for name in reversed([path, *parents(path)]) if path not in self._is_open else ():
            if name not in self._is_open:
                self._is_open[name] = self._is_open[name.rpartition("/")[0]] and self._make(name)
        return self._is_open[path]

    def _make(self, path: str) -> bool:
        with contextlib.suppress(PermissionError), short_path(f"{self._root}/{path}") as place:
            try:
                os.mkdir(place)
                self._folders[path] = 0
            except FileExistsError:
                if stat.S_ISDIR((found := os.lstat(place)).st_mode):
                    self._folders[path] = found.st_mtime_ns
        return path in self._folders

    def note(self, path: str, original: os.stat_result, *, is_a_copy: bool = False) -> None:
        """A file or a symlink has been put at this path."""
        mtime = original.st_mtime_ns if stat.S_ISREG(original.st_mode) else 0
        if is_a_copy:
            self._changed[path] = mtime
        for folder in parents(path):
            self._changed[folder] = max(self._changed.get(folder, self._folders[folder]), mtime)

    def set_times(self) -> None:
        """Also of the folders beside a changed folder and the files beside a copy, or its `ctime` would be later."""
        mtimes = {}
        for folder, is_folder in {(path.rpartition("/")[0], path in self._folders) for path in self._changed}:
            for name, entry in walk(f"{self._root}/{folder}", enter=lambda _: False):
                if not entry.is_symlink() and entry.is_dir() == is_folder:
                    mtimes[os.path.join(folder, name)] = entry.stat().st_mtime_ns
        copying.set_times(self._root, mtimes | {path: mtime for path, mtime in self._changed.items() if mtime})


def provide(attempt: Attempt, rank: int, folder: Path) -> None:
    """As a worker begins in `folder`. `staging` has filled the first worker's for the first attempt."""
    record = attempt.record
    job = record.read(WithInputs)
    # Listing the folder makes an NFS client forget that the file was absent.
    if ("sources" in job or "resumes" in job) and record.staged.name not in os.listdir(record.folder):
        raise TpiError("it was released by hand, before it had its files from other jobs")
    if "sources" not in job:
        return
    if not _is_mounted_read_only():
        raise TpiError("this node cannot show inputs read-only. An operator updates it with `pulumi up`")
    is_staged_or_shared = folder == record.work and (attempt.number == 1 or rank > 0)
    if not is_staged_or_shared:
        Inputs(record).put_in(folder, lasts=folder.parent == record.folder)


def _is_mounted_read_only() -> bool:
    return layout.READ_ONLY_STATE.exists() and bool(os.statvfs(layout.READ_ONLY_STATE).f_flag & os.ST_RDONLY)
