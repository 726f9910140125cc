"""The last reading of each cluster's meter, kept so that its cost is known while it is off and once it has gone."""

import logging
import time
from pathlib import Path

from tpi import paths
from tpi.clusters import activity, standing_charges, stop_reason
from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.saved_usage import SavedReading
from tpi.formats.stopping import StopReason
from tpi.formats.usage import FORMAT, USAGE, Reading
from tpi.formats.wire import Empty
from tpi.remote import keys, session, ssh
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


def _folder(workspace: Workspace | None) -> Path:
    return (workspace.state_folder() if workspace else paths.state()) / "usage"


def take(cluster: Descriptor) -> Reading:
    """Ask a running cluster for a reading. Only an admin's has other people's tags."""
    route = activity.root_route(cluster) if keys.is_admin(cluster) else ssh.Route(cluster, keys.as_person(cluster))
    return session.ask(route, USAGE, Empty())["usage"]


def save(reading: Reading, workspace: Workspace | None) -> None:
    _folder(workspace).mkdir(exist_ok=True)
    write_json(_folder(workspace) / f"{reading['uuid']}.json", reading)


def save_latest(cluster: Descriptor, workspace: Workspace | None) -> Reading | None:
    """Take a reading and save it. Gives None if there is none to be had, since a stop or a destroy goes on without."""
    try:
        reading = take(cluster)
    except TpiError as error:
        log.warning("Cannot read the meter of '%s': %s", cluster.id, error)
        return None
    save(reading, workspace)
    return reading


def save_before_destroy(cluster: Descriptor, workspace: Workspace | None) -> None:
    """Save all that can still be learned of a cluster's cost. This never holds a destroy up."""
    try:
        if activity.is_on(cluster, cluster.login.name):
            save_latest(cluster, workspace)
        else:
            _save_stopped(cluster, workspace)
    except TpiError as error:
        log.warning("Cannot save what '%s' has cost: %s", cluster.id, error)


def _save_stopped(cluster: Descriptor, workspace: Workspace | None) -> None:
    """Add to the last reading the total that a cluster left as it stopped itself, and end its standing charges."""
    last = parsing.read(Reading, _folder(workspace) / f"{cluster.uuid}.json")
    reason = stop_reason.read(cluster)
    if not last and not reason:
        return
    last = last or empty(cluster)
    ends = standing_charges.ends_so_far(cluster, last, reason, {}, [])
    final: SavedReading = {**last, "words": reason or {}, "ends": list(ends)}
    save(final, workspace)


def empty(cluster: Descriptor) -> Reading:
    """A stand-in for a cluster that has never been read. Its `at` is 0."""
    return Reading(format=FORMAT, cluster=cluster.id, uuid=cluster.uuid, at=0, jumphosts=[], spans={}, runs=[])


def save_at_stop(reading: Reading, workspace: Workspace, taken_at: float) -> None:
    """Save a reading with the time added for which its nodes ran on, until they stopped just now.

    `taken_at` is by this machine's clock, which may differ from the cluster's.
    """
    now = reading["at"] + time.time() - taken_at
    for spans in reading["spans"].values():
        start, end, rate = spans[-1]
        if end >= reading["at"]:
            spans[-1] = (start, now, rate)
    save({**reading, "at": now}, workspace)


def saved(workspace: Workspace, warnings: list[str]) -> list[SavedReading]:
    """Each cluster's last reading. One that is damaged adds to `warnings`."""
    readings = []
    for path in sorted(_folder(workspace).glob("[!.]*.json")):
        try:
            reading = parsing.loads(SavedReading, path.read_bytes(), path)
            saved_stop_reason(reading)
        except parsing.Damaged as error:
            warnings.append(f"A cluster's spend may be missing. {error}")
            continue
        readings.append(reading)
    return readings


def saved_stop_reason(reading: SavedReading) -> StopReason | None:
    """Why a cluster that has since been destroyed had stopped itself, if it had."""
    if reason := reading.get("words"):
        return parsing.checked(StopReason, reason, f"The saved reading of '{reading['cluster']}'")
    return None


def saved_ends(reading: SavedReading) -> standing_charges.Ends:
    """When the standing charges of a cluster that was destroyed while it was stopped ended."""
    disks, reservation, disks_rate, reservation_rate = [*reading.get("ends", ()), None, None, None, None][:4]
    return standing_charges.Ends(disks or 0, reservation or 0, disks_rate, reservation_rate)
