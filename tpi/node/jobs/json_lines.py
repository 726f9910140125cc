"""Reading a file of JSON lines that another process, perhaps on another node, is still writing."""

import errno
import os
from pathlib import Path


def whole_lines(path: Path, last_bytes: int | None = None) -> list[bytes]:
    """The lines that have their end. With `last_bytes`, only the first line and those in that many last bytes."""
    try:
        lines = _lines(path, last_bytes)
    except OSError as error:
        if error.errno != errno.ESTALE:  # Over NFS, it was replaced meanwhile.
            raise
        lines = _lines(path, last_bytes)
    return [line for line in lines if line.endswith(b"\n")]


def _lines(path: Path, last_bytes: int | None) -> list[bytes]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return []
    with file:
        first = file.readline()
        if last_bytes and (start := os.fstat(file.fileno()).st_size - last_bytes) > file.tell():
            file.seek(start)
            file.readline()
        return [first, *file.readlines()]
