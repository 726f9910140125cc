"""Going back to a dump. No job is harmed, and the database that it replaces is kept."""

import subprocess
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.files import locked
from tpi.formats import layout
from tpi.node.accounting import DUMPS, UNIT, dumps, startup, upkeep
from tpi.node.limits import associations
from tpi.node.slurm import membership

_LOCK = layout.ACCOUNTING / "restore.lock"


def restore(name: str = "") -> None:
    """`name` is a file, or one of the cluster's own dumps. By default it is the last of those that can be used."""
    if name:
        dump = Path(name) if Path(name).exists() else DUMPS / name
        dumps.require_whole(dump)
    elif last := dumps.last_usable(startup.slurm_version()):
        dump = last
    else:
        raise BadInput(f"{DUMPS} has no dump that can be used. Name one that you have fetched from the backups.")

    with locked(_LOCK):
        _run("systemctl", "stop", "slurmdbd", UNIT)
        try:
            if kept := startup.begin_anew(dump):
                print(f"The earlier database is in {kept}. Remove it once you no longer need it.", flush=True)
        finally:
            _run("systemctl", "start", UNIT, "slurmdbd")
        _enter_roster()
    print(f"The accounting is restored from {dump}.")


def finish() -> None:
    """For the node daemon: complete a restore that happened by itself, or was cut off."""
    # The controller's restart would bring up the partitions that a stop has taken down.
    if startup.LACKS_ROSTER.exists() and not layout.STOPPING.exists():
        with locked(_LOCK):
            if startup.LACKS_ROSTER.exists() and startup.is_loaded():
                _enter_roster()


def _enter_roster() -> None:
    """The stack file may have changed since the dump."""
    associations.apply()
    membership.restart()
    startup.LACKS_ROSTER.unlink(missing_ok=True)
    associations.LOCK.touch()  # Jobs whose association or QOS has another id now are fitted to it.
    upkeep.close_forgotten_jobs()


def _run(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise TpiError(f"`{' '.join(command)}` failed. See `journalctl -u {UNIT} -u slurmdbd`.")
