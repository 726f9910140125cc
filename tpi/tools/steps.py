"""Long installation steps, with signs of life."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpi.errors import TpiError
from tpi.text import Say

REPORT_EVERY = 20


def from_source() -> bool:
    """Whether to build from Go modules and Debian's packages without first trying ready-made downloads."""
    return os.environ.get("TPI_FROM_SOURCE", "") not in ("", "0")


def run(
    what: str, command: Sequence[str], say: Say, *, cwd: Path | None = None, variables: Mapping[str, str] = {}
) -> None:
    """Run a command quietly, show its latest line now and then, and its last ones if it fails."""
    say(f"{what}…")
    started = time.monotonic()
    with tempfile.NamedTemporaryFile("ab") as log:

        def last_lines(count: int) -> str:
            return "\n".join(Path(log.name).read_text(errors="replace").strip().splitlines()[-count:])

        environment = {**os.environ, **variables}
        with subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            while process.poll() is None:
                try:
                    process.wait(REPORT_EVERY)
                except subprocess.TimeoutExpired:
                    say(f"  {what} ({time.monotonic() - started:.0f} s): {last_lines(1)[:70]}")
        if process.returncode:
            raise TpiError(f"{what} failed:\n{last_lines(8)}")
