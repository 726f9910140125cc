"""Root's end of `stop_requests.ask_root`: the few things that any user may have root do for them."""

import logging
import os

from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import OnBehalfRequest
from tpi.node.daemon import archive, stop_requests
from tpi.node.jobs import records

log = logging.getLogger(__name__)


def carry_out(request: OnBehalfRequest) -> None:
    """Who is asking comes from sudo, and never from the request."""
    user, action = os.environ["SUDO_USER"], request["what"]
    if action == "check-teardown":
        stop_requests.check_teardown(records.check_id(request["id"]), user)
    elif action == "teardown":
        stop_requests.add_teardown(request["id"], user)
    elif action == "unarchive":
        _unarchive(user, request["ids"])
    elif action == "deleted":
        _note_deleted(user, request["ids"])
        _unarchive(user, request["ids"])  # They may have been on their way there.


def _unarchive(user: str, jobs: list[str]) -> None:
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if cluster.archive:
        archive.remove(cluster, user, list(map(records.check_id, jobs)))


def _note_deleted(user: str, jobs: list[str]) -> None:
    """Tell everyone else, who lists this user's jobs from the ledger."""
    try:
        layout.DELETED.mkdir(exist_ok=True)
        for job in set(map(records.check_job_id, jobs)).difference(os.listdir(layout.JOBS / user)):
            (layout.DELETED / f"{user}.{job}").touch()
    except OSError as error:  # Deleting has to work on a full disk.
        log.warning("Others will go on seeing deleted jobs of %s: %s", user, error)
