"""What of a user's goes into a backup, and how their jobs stand. Runs as that user."""

import contextlib
import logging
import os
import re
import stat

from tpi.errors import NotFound, TpiError
from tpi.files import short_path, walk
from tpi.formats import layout
from tpi.formats.backup import JobNote, Survey
from tpi.formats.job_record_parts import Credentials
from tpi.formats.parsing import Damaged
from tpi.node.jobs import archive_excludes, gc, job_secrets, job_state, records, status, upload_cache
from tpi.node.jobs.archive_excludes import CACHE, CREDENTIAL, ENVIRONMENT
from tpi.node.jobs.credentials import Detector
from tpi.node.jobs.records import FINAL, Record
from tpi.node.system import accounts

log = logging.getLogger(__name__)

BYTECODE = "__pycache__"  # restic leaves these out by their name, since each pattern slows it down.
_CONTENTS = re.compile(r"[0-9a-f]{2}")  # Of a user's uploads, only these folders. Jobs' secrets lie beside them.
_WORK = re.compile(r"work(-\d+)?")
_HALF_MADE = re.compile(r"project\.tar|early|work(-\d+)?\.(partial|new)")
_BLOCK = 4096
_LONGEST_PATH = 4000  # Bytes. restic would save a little more than it could restore in a folder aside.
TOO_LONG = "too long"


def room_for(size: int) -> int:
    """What an entry takes on a disk."""
    return max(1, -(-size // _BLOCK)) * _BLOCK


class _Tally:
    """Counts what goes into a backup, and notes what is left out. Paths are from the top of the state volume."""

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}  # With its kind.
        self.size = self.room = 0
        self._linked: set[int] = set()

    def _count(self, found: os.stat_result) -> None:
        size = found.st_size if stat.S_ISREG(found.st_mode) else 0
        if size and found.st_nlink > 1:
            if found.st_ino in self._linked:
                return
            self._linked.add(found.st_ino)
        self.size += size
        self.room += room_for(size)

    def add(self, top: str, detector: Detector | None) -> None:
        """Count a folder: with a detector, less its caches and credentials. An environment is kept as it is."""
        entered, environments = set[str](), set[str]()
        for name, entry in walk(layout.STATE / top, enter=entered.__contains__):
            if entry.name == BYTECODE or f"{top}/{name}" in self.left_out:
                continue
            is_folder, kind = entry.is_dir(follow_symlinks=False), None
            if len(os.fsencode(f"{top}/{name}")) > _LONGEST_PATH:
                kind = TOO_LONG
            elif name.rpartition("/")[0] in environments:
                kind = ENVIRONMENT
            elif detector and not entry.is_symlink():
                with short_path(f"{layout.STATE}/{top}/{name}") as place:
                    kind = archive_excludes.kind_of(name, place, is_folder, detector)
            if kind in (CACHE, CREDENTIAL, TOO_LONG):
                self.left_out[f"{top}/{name}"] = kind
                continue
            with contextlib.suppress(FileNotFoundError):  # Deleted meanwhile.
                self._count(entry.stat(follow_symlinks=False))
            if is_folder:
                entered.add(name)
                if kind:
                    environments.add(name)

    def add_job(self, record: Record, note: JobNote) -> list[str]:
        """Count a job, and give its paths. None has a working folder that is yet to be made, with its credentials."""
        top, parts, has_ended = f"jobs/{record.user}/{record.id}", [], note["status"] in FINAL
        try:
            job = record.read(Credentials)
            detector, sent = job_secrets.detector_of(job), job.get("credential_files", [])
        except Damaged as error:
            log.warning("%s It is backed up as it is.", error)
            detector, sent = Detector(), []
        for name in os.listdir(record.folder):
            if _HALF_MADE.fullmatch(name):
                self.left_out[f"{top}/{name}"] = CACHE
                continue
            is_work = _WORK.fullmatch(name)
            if is_work and not has_ended:  # An attempt that begins puts them there.
                self.left_out |= {f"{top}/{name}/{path}": CREDENTIAL for path in sent}
            self._count((record.folder / name).lstat())
            if not (record.folder / name).is_symlink():
                self.add(f"{top}/{name}", detector if is_work else None)
            parts.append(f"{top}/{name}")
        return [top] if has_ended else parts


def _job_notes(user: str) -> dict[str, JobNote]:
    folder, notes = layout.JOBS / user, dict[str, JobNote]()
    jobs = [Record(folder / name) for name in os.listdir(folder) if records.JOB_ID.fullmatch(name)]
    for found in job_state.examine([record for record in jobs if record.folder.is_dir()]):
        try:
            job = status.summary(found, being_saved=True)
        except NotFound:  # Deleted meanwhile.
            continue
        notes[job["id"]] = {"status": job["status"], "attempt": job["attempts"][-1], "withheld": []}
    return notes


def _withhold_old_credentials(user: str, notes: dict[str, JobNote]) -> set[str]:
    """Note the credentials that an earlier release kept in snapshots. Gives the digests that no other file has."""
    jobs, digests = [Record(layout.JOBS / user / job) for job in notes], set[str]()
    for record in jobs:
        try:
            old = job_secrets.in_old_snapshot(record)
        except (TpiError, FileNotFoundError) as error:
            log.warning("The snapshot of %s is backed up as it is: %s", record.id, error)
            continue
        notes[record.id]["withheld"] = list(old)
        digests.update(entry.digest for entry in old.values())
    if not digests:
        return digests
    for record in jobs:
        withheld = notes[record.id]["withheld"]
        with contextlib.suppress(TpiError, FileNotFoundError):  # The loop above has logged it.
            digests -= {digest for path, _, digest in upload_cache.contents(record.manifest) if path not in withheld}
    return digests


def survey(user: str) -> Survey:
    """List what to back up. Statuses come first, so that all files of a job that counts as ended are there to read."""
    jobs, found, home = _job_notes(user), _Tally(), f"home/{user}"
    for suffix in ("", ".pub"):  # The next cluster makes its own.
        found.left_out[f"{home}/{accounts.OWN_KEY}{suffix}"] = CACHE
    for digest in _withhold_old_credentials(user, jobs):
        found.left_out[f"uploads/{user}/{digest[:2]}/{digest}"] = CREDENTIAL
    found.add(home, Detector())
    paths = [home]
    for name in os.listdir(layout.JOBS / user):
        if name in jobs:
            with contextlib.suppress(FileNotFoundError, NotFound):  # Deleted meanwhile.
                paths += found.add_job(Record(layout.JOBS / user / name), jobs[name])
        elif not (name == records.OPEN or name.startswith(gc.TRASH) or records.JOB_ID.fullmatch(name)):
            found.add(f"jobs/{user}/{name}", Detector())
            paths.append(f"jobs/{user}/{name}")
    for name in filter(_CONTENTS.fullmatch, os.listdir(layout.UPLOADS / user)):
        found.add(f"uploads/{user}/{name}", None)
        paths.append(f"uploads/{user}/{name}")
    return {"paths": paths, "left_out": found.left_out, "size": found.size, "room": found.room, "jobs": jobs}
