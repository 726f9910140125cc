"""Restarting Slurm's controller. With files on which it dies, it gets back the last ones that worked."""

import logging
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_empty, write_if_changed
from tpi.formats import layout, slurm_nodes
from tpi.node import slurm

log = logging.getLogger(__name__)

_UP_WITHIN = 120
_CONF = layout.CLUSTER / "slurm.conf"
_SETTINGS = (slurm_nodes.FORMER_GROUPS, _CONF)  # The controller dies of a partition that is in both.
# With the list of workers, or the node daemon would write the others anew from it.
_OF_NODES = (slurm_nodes.WORKERS, slurm_nodes.GRES, slurm_nodes.TOPOLOGY, slurm_nodes.DYNAMIC, slurm_nodes.STATIC)


def restart() -> None:
    """Jobs run on, and commands wait for it."""
    log.info("Restarting Slurm's controller, which reads its settings, nodes and switches only as it starts.")
    if _comes_up():
        _note_good([*_OF_NODES, *_SETTINGS])
        return
    last = read_or_empty("/var/log/slurm/slurmctld.log").splitlines()[-4:]
    if _good(_CONF).exists():
        if _good(slurm_nodes.STATIC).exists():  # An earlier tpi had the nodes in slurm.conf itself.
            for file in _OF_NODES:
                _copy(_good(file), file)
        for file in _SETTINGS:
            _copy(_good(file), file)
        _comes_up()
    raise TpiError("\n".join(["Slurm's controller did not come up:", *last]))


def note_good_nodes() -> None:
    """For nodes that it has taken while it ran, which a later failure must not take from it."""
    _note_good(_OF_NODES)


def _note_good(files: Iterable[Path]) -> None:
    for file in files:
        _copy(file, _good(file))


def _good(file: Path) -> Path:
    return file.with_name(f"{file.name}.good")


def _copy(source: Path, target: Path) -> None:
    if source.exists():
        write_if_changed(target, source.read_text())
    else:
        target.unlink(missing_ok=True)


def _comes_up() -> bool:
    """Waits, because a worker that finds no controller lets some seconds pass before it tries again."""
    _systemctl("reset-failed")
    _systemctl("restart")
    # By its process, since systemd soon starts another in place of one that has died.
    process = Path("/proc", _systemctl("show", "--value", "--property=MainPID") or "0")
    deadline = time.monotonic() + _UP_WITHIN
    while process.exists() and time.monotonic() < deadline:
        if answers():
            return True
        time.sleep(0.1)
    return False


def _systemctl(*arguments: str) -> str:
    return subprocess.run(["systemctl", *arguments, "slurmctld"], capture_output=True, text=True).stdout.strip()


def is_active() -> bool:
    return _systemctl("is-active") == "active"


def answers() -> bool:
    try:
        return "UP" in slurm.call("scontrol", "ping", timeout=3)
    except slurm.SlurmError:
        return False
