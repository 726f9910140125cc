"""What a user has on the state volume beside their jobs' records and outputs. Runs as that user.

A job's extra files are all else that it wrote in its working folders. A home's are all that is in it.
In an archive's keys and in `tpi-node pack-rest`, they are called its rest.
"""

import hashlib
import itertools
import logging
import os
import re
import stat
import time
from pathlib import Path

from tpi import text
from tpi.errors import NotFound, TpiError
from tpi.files import hash_file, lstat, parents, short_path, walk
from tpi.formats import layout
from tpi.formats.archive import ExtraFilesSummary, Labels
from tpi.formats.job_files import Entry
from tpi.formats.job_record_parts import Credentials, WithLabels
from tpi.node.jobs import archive_excludes, credentials, job_secrets, records, workdirs
from tpi.node.jobs.records import Record
from tpi.node.system import accounts

log = logging.getLogger(__name__)

HOME = "home"  # In the place of a job's id.
_STRAYS = "tpi-jobs"  # Among a home's files, what jobs wrote above their working folders.
# tpi's own in a user's folder of jobs. Whatever this misses is archived needlessly, and so is not lost.
_OF_TPI = re.compile(
    r"\.?s-\w+\.json(\.\w+)?|\.open|\.deleted-j-\w+"
    r"|j-\w+/(work(-\d+)?(\.partial|\.new)?|attempts|outputs|lock|collected|renewing|(had|checked-out|borrowing)-[\w-]+"
    r"|\.?(job|cancel|outputs|pinned)\.json(\.\w+)?|project\.tar|(manifest|moved|borrowed-\d+)\.jsonl"
    r"|early|inputs|scalars|staging|\.?staged(\.\w+)?|\.?removed-\d+\.jsonl(\.\w+)?)"
)
_MOST_NAMED = 3


class ExtraFiles:
    """The files of one home or one job that an archive takes, and those that it leaves out."""

    def __init__(self, unlock: bool) -> None:
        """With `unlock`, what its owner has closed with `chmod` counts as readable."""
        self.unlock = unlock
        self.entries: dict[str, tuple[str, os.stat_result]] = {}  # By name, parents first, each with its place.
        self.left_out: dict[str, str] = {}  # With its kind.
        self.unreadable: list[str] = []
        self.is_whole = True
        self.labels: Labels = {}
        self._from_tpi: set[str] = set()
        self._detector = credentials.Detector()

    def _is_left_out(self, name: str, place: str, is_folder: bool) -> bool:
        with short_path(place) as short:
            kind = archive_excludes.kind_of(name, short, is_folder, self._detector)
        if kind:
            self.left_out[name] = kind
        return bool(kind)

    def _add(self, name: str, place: str) -> None:
        try:
            found = lstat(place)
            if stat.S_ISREG(found.st_mode) and not (self.unlock and found.st_uid == os.geteuid()):
                with short_path(place) as short:
                    os.close(os.open(short, os.O_RDONLY | os.O_NONBLOCK))
        except FileNotFoundError:
            return
        except OSError:
            self.unreadable.append(name)
        else:
            if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                self.entries[name] = place, found

    def _add_tree(self, root: Path, prefix: str, deadline: float, skipped: re.Pattern[str] | None = None) -> None:
        def on_error(path: str, _: OSError) -> None:
            self.unreadable.append(prefix + path or ".")

        for path, entry in walk(root, on_error, enter=lambda path: prefix + path in self.entries, unlock=self.unlock):
            if time.time() > deadline:
                self.is_whole = False
                return
            name, place = prefix + path, f"{root}/{path}"
            if not (skipped and skipped.fullmatch(path)):
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.is_symlink() or not self._is_left_out(name, place, is_folder):
                    self._add(name, place)

    def add_home(self, user: str, deadline: float) -> None:
        self._add_tree(layout.HOMES / user, "", deadline)
        self._from_tpi = {name for name in self.files() if is_as_made(name, *self.entries[name])}
        if not self.files():
            self.left_out.pop(accounts.OWN_KEY, None)  # It opens only this cluster.
        names = (_STRAYS + "_" * tries for tries in itertools.count())
        prefix = next(name for name in names if name not in self.entries) + "/"
        self._add_tree(layout.JOBS / user, prefix, deadline, _OF_TPI)
        jobs = (name for name in self.entries if name.startswith(prefix))
        for name in [name for name in jobs if records.JOB_ID.fullmatch(name.removeprefix(prefix))]:
            del self.entries[name]

    def add_job(self, record: Record) -> None:
        """Raises Damaged if the record cannot tell which files hold credentials."""
        self._detector = job_secrets.detector_of(record.read(Credentials))
        spec = record.read(WithLabels)["spec"]
        self.labels = {"title": spec.get("title"), "tags": spec.get("tags", [])}
        closed: list[str] = []
        places = workdirs.written(record, lambda path, _: closed.append(path), unlock=self.unlock)
        saved = record.saved_outputs()
        outputs = {entry["path"]: entry for entry in saved["entries"]} if saved else {}
        is_gone = {"": False}  # For each folder, whether it or one above it is left out.
        for name, place in places.items():
            if name in outputs and _is_saved(record, outputs[name], place):
                continue
            for folder in reversed(list(itertools.takewhile(lambda each: each not in is_gone, parents(name)))):
                there = place.removesuffix(name.removeprefix(folder))
                is_gone[folder] = is_gone[folder.rpartition("/")[0]] or self._is_left_out(folder, there, True)
            if not is_gone[name.rpartition("/")[0]] and not self._is_left_out(name, place, False):
                self._add(name, place)
        for kept in sorted(record.folder.glob("attempts/*/workers/*/kept")):  # An attempt ended before it moved them.
            self._add_tree(kept, f"attempt-{kept.parts[-4]}-node-{kept.parts[-2]}/", float("inf"))
        self.unreadable += [path or "." for path in closed if self.left_out.keys().isdisjoint(parents(f"{path}/"))]

    def files(self) -> dict[str, int]:
        """The size of each file or symlink that the user made."""
        found = ((name, found) for name, (_, found) in self.entries.items() if name not in self._from_tpi)
        return {name: each.st_size for name, each in found if not stat.S_ISDIR(each.st_mode)}

    def summary(self) -> ExtraFilesSummary:
        sizes, digest = self.files(), hashlib.sha256()
        for name, (_, found) in self.entries.items():
            version = () if stat.S_ISDIR(found.st_mode) else (found.st_ino, found.st_size, found.st_mtime_ns)
            digest.update(ascii((name, *version)).encode())
        digest.update(ascii((sorted(self.left_out), self.unreadable)).encode())
        return {
            "fingerprint": digest.hexdigest(),
            "files": len(sizes),
            "size": sum(sizes.values()),
            "tar_size": sum(found.st_size + 4 * len(name) + 2048 for name, (_, found) in self.entries.items()),
            "largest": [text.path(name) for name in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_NAMED]],
            "left_out": self.left_out,
            "unreadable": list(map(text.path, self.unreadable)),
            "whole": self.is_whole,
            "labels": self.labels,
        }


def is_as_made(name: str, place: str, found: os.stat_result) -> bool:
    """Whether a file is one that every home begins with."""
    if name == f"{accounts.OWN_KEY}.pub" or (name == ".sudo_as_admin_successful" and not found.st_size):
        return True
    content = accounts.first_files().get(name)
    if content is None or len(content) != found.st_size or not os.access(place, os.R_OK):
        return False
    return stat.S_ISREG(found.st_mode) and Path(place).read_bytes() == content


def _is_saved(record: Record, output: Entry, place: str) -> bool:
    """Whether the working folder has nothing newer than this output."""
    try:
        if stat.S_ISLNK((found := lstat(place)).st_mode):
            return True
        if "link" in output or found.st_size != output["size"]:
            return False
        is_linked = os.path.samestat(found, lstat(f"{record.outputs}/{output['path']}"))
        if is_linked and found.st_mtime_ns < record.outputs_file.stat().st_mtime_ns:
            return True
        return hash_file(place)[1] == output["sha256"]
    except OSError:
        return False


def find(user: str, part: str, *, unlock: bool, deadline: float = float("inf")) -> ExtraFiles:
    """The extra files of HOME or of a job. Raises NotFound if the job has been deleted."""
    files = ExtraFiles(unlock)
    if part == HOME:
        files.add_home(user, deadline)
        return files
    record = Record(layout.JOBS / user / records.check_job_id(part))
    try:
        files.add_job(record)
    except (TpiError, OSError) as error:
        if not record.folder.exists():
            raise NotFound(f"Job {part} has been deleted.") from None
        log.warning("Cannot list the files of %s: %s", record.folder, error)
        files.unreadable.append("its record")
    return files
