"""Dumps of the database, which are compressed SQL that only root can read."""

import gzip
import logging
import math
import os
import re
import subprocess
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.files import locked
from tpi.node.accounting import DUMPS, NAME, mariadb

log = logging.getLogger(__name__)

EVERY = 86_400
KEPT_DAYS = 14

_DUMP = re.compile(r"\d{8}T\d{6}Z(?P<label>-[\w.-]+)?\.sql\.gz")
_OF_SLURM = re.compile(r"-slurm-(\d+\.\d+)\.sql\.gz$")
_LAST_LINE = b"-- Dump completed"


def listed() -> list[Path]:
    """All of them, the oldest first."""
    return sorted(path for path in DUMPS.glob("*.sql.gz") if _DUMP.fullmatch(path.name))


def version_of(dump: Path) -> str:
    """That of the Slurm which made it, if another has had the database since. Otherwise it is empty."""
    return match[1] if (match := _OF_SLURM.search(dump.name)) else ""


def last_usable(version: str) -> Path | None:
    """The newest that is whole, and that this version of Slurm can read."""
    for dump in reversed(listed()):
        if version_of(dump) <= version:
            try:
                require_whole(dump)
                return dump
            except BadInput:
                log.warning("%s is damaged, and is passed over.", dump)
    return None


def age() -> float:
    """The seconds since the last one."""
    return abs(time.time() - made[-1].stat().st_mtime) if (made := listed()) else math.inf


def stamp() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def expired(names: Iterable[str], days: int) -> list[str]:
    """All but the last of each of the last `days` days that have one, so none expires while a cluster is off."""
    plain = sorted(name for name in names if (match := _DUMP.fullmatch(name)) and not match["label"])
    kept = list({name[:8]: name for name in plain}.values())[-days:]
    return [name for name in plain if name not in kept]


def make(label: str = "") -> Path:
    """Dump the database, which stays in use. A dump that has a label is never removed."""
    DUMPS.mkdir(mode=0o755, exist_ok=True)
    with locked(DUMPS / "lock"):
        dump, new = DUMPS / f"{'-'.join(filter(None, [stamp(), label]))}.sql.gz", DUMPS / "new"
        try:
            _write(new)
            new.rename(dump)
        finally:
            new.unlink(missing_ok=True)
        for name in expired(os.listdir(DUMPS), KEPT_DAYS):
            (DUMPS / name).unlink()
    return dump


def _write(path: Path) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        with subprocess.Popen(["gzip"], stdin=subprocess.PIPE, stdout=file, stderr=subprocess.DEVNULL) as packer:
            mariadb.run("mariadb-dump", "--single-transaction", "--hex-blob", NAME, stdout=packer.stdin)
        if packer.returncode:
            raise TpiError(f"A dump cannot be written to {DUMPS}. Is the state volume full?")
        os.fsync(file.fileno())


def require_whole(dump: Path) -> None:
    end, has_clusters = b"", False
    try:
        with gzip.open(dump) as file:
            while chunk := file.read(1 << 20):
                has_clusters |= b"CREATE TABLE `cluster_table`" in end + chunk
                end = (end + chunk)[-200:]
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{dump} cannot be read: {error}. Choose another of the dumps in {DUMPS}.") from None
    if not has_clusters or _LAST_LINE not in end:
        raise BadInput(f"{dump} is not a whole dump of Slurm's accounting. Choose one of those in {DUMPS}.")


def load(dump: Path) -> None:
    """Put a dump in the place of the database's tables. slurmdbd must not be running."""
    mariadb.query(f"DROP DATABASE IF EXISTS {NAME}; CREATE DATABASE {NAME}")
    with subprocess.Popen(["gzip", "--decompress", "--stdout", "--", dump], stdout=subprocess.PIPE) as unpacker:
        mariadb.run("mariadb", NAME, stdin=unpacker.stdout)
    if unpacker.returncode:
        raise TpiError(f"{dump} cannot be read.")
