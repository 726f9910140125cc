"""What a node does about an update that was made while it was off or out of reach."""

import logging
import subprocess
import time

from tpi.files import locked
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.system import missed_updates

log = logging.getLogger(__name__)

_UPDATED_WITHIN = 3600  # Of booting on hold.
_PUBLISHED_WITHIN = 180  # The new descriptor comes after the hold is lifted.
_CATCH_UP_EVERY = 20


def catch_up(node: str) -> float | None:
    """Run the script that an update has left for this worker, if there is one. Gives when to try again."""
    is_behind, script = layout.HOLD.exists() or missed_updates.note_file(node).exists(), layout.CATCH_UP / node
    if is_behind and script.exists():
        with locked(layout.CATCH_UP_LOCK):
            if script.exists():
                if code := subprocess.run(["sh", script], stdin=subprocess.DEVNULL).returncode:
                    log.warning("Catching up on a missed update failed with status %d.", code)
                    return _CATCH_UP_EVERY
                script.unlink()
                log.info("This node has caught up on a missed update.")
    return None


class PendingUpdate:
    """Tells whether a descriptor is about to be replaced, as it is on a login node that boots on hold.

    That update may raise the budget, and only it says what has left the cluster while that was stopped.
    """

    def __init__(self, booted: float) -> None:
        self._booted = booted
        self._outdated: tuple[Descriptor | None, float] = (None, 0)  # With when it counts again all the same.

    def will_replace(self, cluster: Descriptor) -> bool:
        if layout.HOLD.exists():
            self._outdated = cluster, min(time.time() + _PUBLISHED_WITHIN, self._booted + _UPDATED_WITHIN)
        outdated, until = self._outdated
        return cluster is outdated and time.time() < until
