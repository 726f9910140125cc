"""Dumps of the database, which are compressed SQL in a folder that only root can read."""

import gzip
import os
import re
import subprocess
import time
import zlib
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.files import locked
from tpi.node.accounting import DUMPS, NAME, mariadb

EVERY = 86_400
KEPT = 14  # By number and not by age, so a cluster that was off for long loses none.

_DUMP = re.compile(r"\d{8}T\d{6}Z(?P<label>-[\w.-]+)?\.sql\.gz")
_LAST_LINE = b"-- Dump completed"


def listed() -> list[Path]:
    """All of them, the oldest first."""
    return sorted(path for path in DUMPS.glob("*.sql.gz") if _DUMP.fullmatch(path.name))


def is_due() -> bool:
    return not (made := listed()) or abs(time.time() - made[-1].stat().st_mtime) >= EVERY


def make(label: str = "") -> Path:
    """Dump the database, which stays in use. A dump that has a label is never removed."""
    DUMPS.mkdir(mode=0o700, exist_ok=True)
    with locked(DUMPS / "lock"):
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        dump, new = DUMPS / f"{'-'.join(filter(None, [stamp, label]))}.sql.gz", DUMPS / "new"
        try:
            _write(new)
            new.rename(dump)
        finally:
            new.unlink(missing_ok=True)
        for old in [path for path in listed() if "-" not in path.name][:-KEPT]:
            old.unlink()
    return dump


def _write(path: Path) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # With --rsyncable, a backup stores only the parts in which a dump differs from the last.
        command = ["gzip", "--rsyncable"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=subprocess.DEVNULL) as packer:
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
