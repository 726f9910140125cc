"""A job's secrets and credential files, which wait outside its record until it has ended.

The files are put in the working folders as each attempt begins, and taken out again at the end, unless the job has
changed them. The record has only their paths, in `credential_files`. One that lacks that key is from an earlier
release, which kept such files in the snapshot.
"""

import base64
import json
import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tpi.errors import TpiError
from tpi.files import is_inside, lstat, make_parents, parents, permit, short_path, write_atomic
from tpi.formats import manifest, parsing
from tpi.formats.job_files import CredentialFile
from tpi.formats.job_record_parts import Credentials, SentCredentials
from tpi.formats.parsing import Damaged
from tpi.node.jobs import credentials, masking, upload_cache
from tpi.node.jobs.records import Record

GONE = "its secrets are gone. `tpi job rerun` sends them again"


class SecretFile(NamedTuple):
    """A credential file, in memory."""

    content: bytes
    is_executable: bool = False
    mtime_ns: int | None = None


def encode(files: Mapping[str, SecretFile]) -> dict[str, CredentialFile]:
    """Credential files as they are sent and stored."""
    return {
        path: {"base64": base64.b64encode(content).decode(), "executable": is_executable, "mtime_ns": mtime_ns}
        for path, (content, is_executable, mtime_ns) in files.items()
    }


def decode(files: Mapping[str, CredentialFile]) -> dict[str, SecretFile]:
    if outside := [path for path in files if not is_inside(path)]:
        raise TpiError(f"The upload lists an invalid entry: {outside[0]!r}.")
    try:
        return {
            path: SecretFile(base64.b64decode(file["base64"]), file["executable"], file["mtime_ns"])
            for path, file in files.items()
        }
    except ValueError:
        raise Damaged("A credential file of the job is damaged: it is not base64.") from None


def stage(folder: Path, variables: Mapping[str, str], files: Mapping[str, SecretFile]) -> None:
    """Write a push's secrets to its staging folder, from which each of its jobs gets a link."""
    for name, value in (("secrets", variables), ("credential-files", encode(files))):
        if value:
            write_atomic(folder / name, json.dumps(value), mode=0o600)


def staged(folder: Path, record: Record) -> dict[Path, Path]:
    """Where each file that `stage` wrote belongs."""
    places = {folder / "secrets": record.secrets, folder / "credential-files": record.credential_files}
    return {source: target for source, target in places.items() if source.exists()}


def paths_of(record: Record) -> list[str] | None:
    """The paths of a job's credential files, or None if its record does not tell."""
    try:
        return record.read(SentCredentials).get("credential_files")
    except Damaged:  # What it has saved can still be pulled.
        return None


def files_of(record: Record) -> dict[str, SecretFile]:
    """A job's credential files, until it has ended."""
    return decode(parsing.read(dict[str, CredentialFile], record.credential_files) or {})


def values_of(record: Record) -> set[bytes]:
    """All that is to be masked."""
    values = {os.fsencode(value) for value in (parsing.read(dict[str, str], record.secrets) or {}).values()}
    for content in (*values, *(file.content for file in files_of(record).values())):
        values |= credentials.values_in(content)  # A variable may hold a URL with a password, or a whole file.
    return {spelling for value in values for spelling in masking.spellings(value)}


def masker_of(record: Record) -> masking.Masker:
    return masking.Masker(values_of(record))


def detector_of(job: Credentials) -> credentials.Detector:
    return credentials.Detector(job["spec"].get("credential_files", ()), job.get("credential_files", ()))


def is_unchanged(place: str, file: SecretFile) -> bool:
    found = lstat(place)
    if not stat.S_ISREG(found.st_mode) or found.st_size != len(file.content):
        return False
    return credentials.content_of(place) == file.content


def write_credential_files(folder: Path, record: Record) -> None:
    """Write a job's credential files into a working folder.

    What an earlier attempt has put in a file's place stays. No file goes through a symlink, as to shared storage.
    """
    files, made = files_of(record), set[str]()
    if not files and paths_of(record):
        raise TpiError(GONE)
    for path, file in files.items():
        if any(_is_in_the_way(f"{folder}/{parent}") for parent in parents(path)):
            continue
        make_parents(folder, path, made)
        with short_path(f"{folder}/{path}") as place:
            if not os.path.lexists(place):
                permit(os.path.dirname(place), stat.S_IWUSR)
                write_atomic(Path(place), file.content, mode=0o700 if file.is_executable else 0o600)
                now = time.time_ns()
                os.utime(place, ns=(now, min(now, file.mtime_ns or now)))


def _is_in_the_way(folder: str) -> bool:
    with short_path(folder) as short:
        return os.path.islink(short) or os.path.isfile(short)


def remove_credential_files(record: Record) -> list[str]:
    """Remove the credential files from every working folder. Gives those that stay, being changed or stuck."""
    left = set()
    for path, file in files_of(record).items():
        for folder in filter(Path.is_dir, record.folder.glob("work*")):  # Also the copies that a fence was making.
            try:
                if not _remove_if_unchanged(folder, path, file):
                    left.add(path)
            except (FileNotFoundError, NotADirectoryError):  # The job has removed it.
                continue
            except OSError:
                left.add(path)
    return sorted(left)


def _remove_if_unchanged(folder: Path, path: str, file: SecretFile) -> bool:
    for parent in ("", *reversed(list(parents(path)))):
        if not stat.S_ISDIR(lstat(f"{folder}/{parent}".rstrip("/")).st_mode):
            return True  # What a link leads to is not the job's folder.
        permit(f"{folder}/{parent}", stat.S_IXUSR)
    permit(place := f"{folder}/{path}", stat.S_IRUSR)
    if not is_unchanged(place, file):
        return not stat.S_ISREG(lstat(place).st_mode)
    permit(os.path.dirname(place), stat.S_IWUSR)
    with short_path(place) as short:
        os.unlink(short)
    return True


def forget(record: Record) -> None:
    """Remove all copies of a job's secrets and credential files."""
    remove_credential_files(record)
    record.credential_files.unlink(missing_ok=True)
    record.secrets.unlink(missing_ok=True)


def in_old_snapshot(record: Record) -> dict[str, manifest.Entry]:
    """The manifest's entry of each credential file that an earlier release pushed as any other."""
    if paths_of(record) is not None:
        return {}
    cache, detector = upload_cache.Cache(record.user), credentials.Detector()
    files = (entry for entry in manifest.read(record.manifest) if entry.is_file)
    return {entry.path: entry for entry in files if detector.matches_file(entry.path, cache.path(entry.digest))}
