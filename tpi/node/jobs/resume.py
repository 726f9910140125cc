"""`tpi job rerun --resume`: the new job's working folders begin as the first one's ended.

Every file is a copy, so that the new job may write it, counts it as its own, and outlasts the first.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.files import lstat, make_parents, permit, readlink, remove_tree, short_path, walk
from tpi.formats import manifest
from tpi.formats.job_inputs import SourcesRequest
from tpi.formats.job_status import Job, jobs_in
from tpi.node.jobs import archive_excludes, copying, inputs, installed_files, job_secrets, sweeps
from tpi.node.jobs.records import Record, is_sweep, require_final
from tpi.node.jobs.workdirs import WorkingFolder


def _is_made_anew(path: str, place: str) -> bool:
    """A virtual environment names its folder, so `pip` in its copy would install into the first job's."""
    if installed_files.is_marked(place):
        with short_path(place) as short:
            return archive_excludes.kind_of(path, short, True) == archive_excludes.ENVIRONMENT
    return os.path.basename(path) == "__pycache__"


def _to_copy(work: WorkingFolder) -> Iterator[tuple[str, os.stat_result]]:
    """The folders, and the files and symlinks that a worker wrote, parents first. Credential files are sent anew."""
    sent, skipped = set(job_secrets.paths_of(work.record) or ()), set[str]()

    def refuse(path: str, error: OSError) -> None:
        raise TpiError(f"{text.path(work.place(path))} cannot be read: {error.strerror}.")

    for path, entry in walk(work.folder, refuse, enter=lambda path: path not in skipped, unlock=True):
        if entry.is_dir(follow_symlinks=False):
            if _is_made_anew(path, work.place(path)):
                skipped.add(path)
            elif not work.inputs.has_folder(path):
                yield path, entry.stat(follow_symlinks=False)
        elif (entry.is_symlink() or entry.is_file()) and path not in sent and work.owns(path):
            yield path, entry.stat(follow_symlinks=False)


def _written(first: Record) -> Iterator[os.stat_result]:
    entries = (found for work in WorkingFolder.all(first) for _, found in _to_copy(work))
    return (found for found in entries if not stat.S_ISDIR(found.st_mode))


def room_for(first: Record) -> int:
    """What a copy of all that a job wrote takes."""
    return sum({found.st_ino: copying.room_for(found) for found in _written(first)}.values())


def pair(request: SourcesRequest) -> dict[str, str]:
    """For each job of a rerun, the job that it resumes. One of a sweep that has nothing to go on from is left out."""
    if not request["resume"] or not (earlier := request["rerun_of"]):
        return {}
    olds, pairs = jobs_in(sweeps.describe(earlier)), dict[str, str]()
    names = list(_values(olds[0])) if is_sweep(earlier) else []
    by_values = {tuple(map(_values(old).get, names)): old for old in olds}
    for new in request["members"] or [{"id": request["id"], "values": {}}]:
        if old := by_values.get(tuple(map((request["spec"]["env"] | new["values"]).get, names))):
            require_final(old)
            if any(_written(Record.of(old["id"]))):
                pairs[new["id"]] = old["id"]
    if not pairs:
        what = f"No job of {earlier} with these values wrote a file" if names else f"{earlier} wrote no file"
        instead = olds[0].get("resumes") if not names else None
        advice = f"Resume {instead}, which it was to continue" if instead else "Run it again without --resume"
        raise BadInput(f"--resume: {what} in its folder, so there is nothing to continue. {advice}.")
    return pairs


def _values(job: Job) -> dict[str, str]:
    return job["sweep"]["values"] if job["sweep"] else {}


def copy(first: Record, record: Record, raise_if_canceled: Callable[[], None]) -> None:
    """Make the working folders of `record`, which has none. Each gets its name only once it is whole."""
    if not first.folder.is_dir():
        raise TpiError(f"{first.id} has been deleted")
    copying.require_room(room_for(first), record.folder, "The copy")
    for old in WorkingFolder.all(first):
        if old.folder.exists():
            _FolderCopy(old, WorkingFolder(record, old.rank)).make(raise_if_canceled)
    with contextlib.suppress(FileNotFoundError):  # So that each worker gets back what was moved to the first.
        shutil.copyfile(first.folder / "moved.jsonl", record.folder / "moved.jsonl")
    if not first.folder.is_dir():
        raise TpiError(f"{first.id} has been deleted")


class _FolderCopy:
    """One worker's folder: the pushed files, less those that the worker removed, with all that it wrote."""

    def __init__(self, old: WorkingFolder, new: WorkingFolder) -> None:
        self._old, self._new, self._draft = old, new, new.folder.with_suffix(".partial")
        self._made: set[str] = set()
        self._linked: dict[int, str] = {}  # The copy of each file that has several names, by its inode.
        first = old.record.folder
        names = "|".join(re.escape(name) for name in {str(first), str(first.resolve())})
        self._in_the_first = re.compile(rf"(?:{names})/(?:outputs|(work(?:-\d+)?))(?=/|$)")

    def make(self, raise_if_canceled: Callable[[], None]) -> None:
        self._new.check_out()
        self._new.folder.rename(self._draft)
        for path in self._new.pushed.keys() & self._old.removed():
            self._remove(path)
        mtimes = {}
        for path, found in _to_copy(self._old):
            raise_if_canceled()
            self._add(path, found)
            mtimes[path] = found.st_mtime_ns
        for path in self._made - mtimes.keys():  # An input's folder, in which the worker wrote.
            mtimes[path] = lstat(self._old.place(path)).st_mtime_ns
        copying.set_times(self._draft, mtimes)
        self._draft.rename(self._new.folder)

    def _remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), short_path(f"{self._draft}/{path}") as place:
            if stat.S_ISDIR(os.lstat(place).st_mode):
                remove_tree(self._draft / path)
            else:
                os.unlink(place)

    def _add(self, path: str, found: os.stat_result) -> None:
        is_folder, source, target = stat.S_ISDIR(found.st_mode), self._old.place(path), f"{self._draft}/{path}"
        if (pushed := self._new.pushed.get(path)) and not (is_folder and pushed.kind == manifest.FOLDER):
            self._remove(path)
        make_parents(self._draft, f"{path}/" if is_folder else path, self._made)
        with short_path(target) as new:
            if stat.S_ISLNK(found.st_mode):
                os.symlink(self._repointed(readlink(source)), new)
            elif found.st_ino in self._linked:
                with short_path(self._linked[found.st_ino]) as twin:
                    os.link(twin, new)
            elif not is_folder:
                if found.st_uid == os.geteuid():
                    permit(source, stat.S_IRUSR)
                copying.copy(source, target, found)
                if found.st_nlink > 1:
                    self._linked[found.st_ino] = target

    def _repointed(self, target: str) -> str:
        """A symlink's target, which must not name the first job: the new one would write there."""
        if match := self._in_the_first.match(target):
            return f"{self._new.record.folder}/{match[1] or 'work'}{target[match.end() :]}"
        before, now = (f"{inputs.read_only(work.record.inputs)}/" for work in (self._old, self._new))
        is_still_an_input = target.startswith(before) and os.path.lexists(
            f"{self._new.record.inputs}/{target.removeprefix(before)}"
        )
        return now + target.removeprefix(before) if is_still_an_input else target
