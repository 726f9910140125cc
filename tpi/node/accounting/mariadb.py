"""Running MariaDB's programs. None of them reads the machine's own settings, or finds the machine's own server."""

import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO

from tpi.errors import TpiError
from tpi.node.accounting import SERVER_SETTINGS
from tpi.node.system import machine_env


def run(program: str, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
    """Run a program as root, whom the server knows by the socket. Gives its output, unless that goes to `stdout`."""
    done = subprocess.run(
        [program, f"--defaults-file={SERVER_SETTINGS}", *arguments],
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout or subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=machine_env.FIXED,
        cwd="/",
    )
    output = (done.stdout or b"").decode(errors="replace")
    if done.returncode:
        said = (done.stderr.decode(errors="replace").strip() or output.strip()).splitlines()
        raise TpiError(f"{program} failed: {' '.join(said[-3:])[-500:]}")
    return output


def query(statement: str) -> str:
    return run("mariadb", "--batch", "--skip-column-names", f"--execute={statement}")


def rows(statement: str) -> Iterator[list[str]]:
    """A result of any size. A tab or a newline in a value comes as a backslash and a letter."""
    with tempfile.TemporaryFile(dir="/var/tmp") as result:
        run("mariadb", "--quick", "--batch", "--skip-column-names", f"--execute={statement}", stdout=result)
        result.seek(0)
        for line in result:
            yield line[:-1].decode(errors="replace").split("\t")
