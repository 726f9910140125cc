"""Redacting a bundle's files, and writing them as one archive."""

import io
import itertools
import logging
import os
import tarfile
import tempfile
import time
from pathlib import Path
from typing import BinaryIO, TypedDict

from tpi.doctor.bundle import redaction
from tpi.doctor.bundle.contents import Contents
from tpi.errors import TpiError

log = logging.getLogger(__name__)

CAUTION = (
    "It has no environment, keys, webhook address, or jobs' commands, logs or secrets. Its logs do name users, hosts "
    "and files, so look through it before you share it."
)


class Bundle(TypedDict):
    """What `tpi doctor --bundle --json` prints."""

    path: str
    files: list[str]
    notes: list[str]  # What is missing from it, and why.


def write(contents: Contents) -> Bundle:
    """Write a new archive that only its owner can read, in the current folder or else in the temporary one."""
    values = redaction.secret_values(os.environ)
    notes = [redaction.redact(note, values) for note in contents.notes]
    files = {"README.txt": _readme(notes)}
    files |= {name: redaction.redact(content, values) for name, content in sorted(contents.files.items())}
    stem = time.strftime("tpi-doctor-%Y%m%d-%H%M%S")
    try:
        path = _write_in(Path.cwd(), stem, files)
    except OSError as first:
        log.warning("Cannot write the bundle in the current folder: %s", first)
        try:
            path = _write_in(Path(tempfile.gettempdir()), stem, files)
        except OSError as second:
            raise TpiError(
                f"Cannot write the bundle here ({first.strerror}), nor in the temporary folder ({second.strerror}). "
                "Run this in a folder that has room."
            ) from None
    return Bundle(path=str(path), files=list(files), notes=notes)


def _readme(notes: list[str]) -> str:
    lines = [f"Made by `tpi doctor --bundle` at {time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())}.", CAUTION, ""]
    return "\n".join([*lines, *(notes or ["Everything that it asked for is here."])]) + "\n"


def _write_in(folder: Path, stem: str, files: dict[str, str]) -> Path:
    path, file = _create(folder, stem)
    try:
        with file, tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, content in files.items():
                data = content.encode(errors="backslashreplace")
                member = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
                member.size, member.mode, member.mtime = len(data), 0o600, int(time.time())
                archive.addfile(member, io.BytesIO(data))
    except BaseException:
        path.unlink()
        raise
    return path


def _create(folder: Path, stem: str) -> tuple[Path, BinaryIO]:
    """A new file. If the name is taken, a number is added to it."""
    path = folder / f"{stem}.tar.gz"
    numbers = itertools.count(2)
    while True:
        try:
            return path, open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        except FileExistsError:
            path = folder / f"{stem}-{next(numbers)}.tar.gz"
