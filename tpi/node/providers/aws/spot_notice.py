"""Root's watch, on a spot instance, for EC2's notice that it takes the machine back in two minutes."""

import logging
import time
import urllib.error

from tpi.formats import layout
from tpi.node import slurm
from tpi.node.providers.aws import imds

log = logging.getLogger(__name__)

EVERY = 5
_REASON = "tpi:spot"


def _has_notice() -> bool:
    try:
        imds.get("meta-data/spot/instance-action")
    except OSError as error:
        if not (isinstance(error, urllib.error.HTTPError) and error.code == 404):  # That says that there is none.
            log.warning("Cannot ask EC2 whether it takes this machine back: %s", error)
        return False
    return True


def _drain(node: str) -> None:
    """The node takes no more jobs, and the runners of those that it has see the file."""
    try:
        slurm.update_nodes([node], "State=DRAIN", f"Reason={_REASON}")
    finally:
        layout.INTERRUPTION.touch()
        layout.WAS_INTERRUPTED.touch()


def _resume(node: str) -> None:
    if _REASON in slurm.call("sinfo", "--noheader", f"--nodes={node}", "--format=%E", timeout=10):
        slurm.update_nodes([node], "State=RESUME")


def watch(node: str) -> None:
    """Drain the node when the notice comes, and put it back once EC2 has started it again."""
    resumed = False
    while True:
        try:
            if _has_notice():
                resumed = False
                _drain(node)
            elif not resumed and not layout.INTERRUPTION.exists():
                _resume(node)
                resumed = True
        except slurm.SlurmError as error:
            log.warning("Cannot tell Slurm whether this spot machine stays: %s", error)
        time.sleep(EVERY)
