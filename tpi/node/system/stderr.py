"""Finding out why a program failed, from the file that took its standard error."""

import os
from typing import IO


def last_line(file: IO[bytes]) -> str:
    """The last line that is not blank, or nothing."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
    lines = file.read().decode(errors="replace").splitlines()
    return next((line.strip() for line in reversed(lines) if line.strip()), "")
