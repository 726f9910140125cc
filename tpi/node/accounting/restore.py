"""Going back to a dump. No job is harmed, and the database that it replaces is kept."""

import subprocess
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.accounting import DUMPS, UNIT, dumps, startup, upkeep


def restore(name: str = "") -> None:
    """`name` is a file, or one of the cluster's own dumps. By default it is the last of those."""
    if not name and not dumps.listed():
        raise BadInput(f"{DUMPS} has no dump. Name one that you have fetched from the backups.")
    dump = dumps.listed()[-1] if not name else Path(name) if Path(name).exists() else DUMPS / name
    dumps.require_whole(dump)

    _run("systemctl", "stop", "slurmdbd", UNIT)
    try:
        kept = startup.begin_anew(dump)
    finally:
        _run("systemctl", "start", UNIT, "slurmdbd")
    if kept:
        print(f"The earlier database is in {kept}. Remove it once you no longer need it.")
    _run(layout.COMMAND, str(PROTOCOL), "associations")  # The stack file may have changed since the dump.
    _run("systemctl", "restart", "slurmctld")
    upkeep.close_forgotten_jobs()
    print(f"The accounting is restored from {dump}.")


def _run(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise TpiError(f"`{' '.join(command)}` failed. See `journalctl -u {UNIT} -u slurmdbd`.")
