"""The last reading of each cluster's meter, kept so that its cost is known while it is off and once it has gone."""

import contextlib
import time
from pathlib import Path

from tpi import paths
from tpi.clusters import activity, standing_charges, stop_reason
from tpi.errors import TpiError
from tpi.files import read_json, write_json
from tpi.formats.descriptor import Descriptor
from tpi.node.metering.usage import FORMAT, Reading
from tpi.remote import keys, session, ssh
from tpi.workspace.folder import Workspace


def _folder(workspace: Workspace | None) -> Path:
    return (workspace.state_folder() if workspace else paths.state()) / "usage"


def take(cluster: Descriptor) -> Reading:
    """Only an admin's has other people's tags."""
    if keys.is_admin(cluster):
        route = ssh.Route(cluster, keys.as_admin(cluster)).as_user("root")
    else:
        route = ssh.Route(cluster, keys.as_person(cluster))
    reading: Reading = session.call(route, "usage")["usage"]
    return reading


def save(reading: Reading, workspace: Workspace | None) -> None:
    _folder(workspace).mkdir(exist_ok=True)
    write_json(_folder(workspace) / f"{reading['uuid']}.json", reading)


def save_latest(cluster: Descriptor, workspace: Workspace | None) -> Reading | None:
    """A stop or a destroy goes on without it."""
    with contextlib.suppress(TpiError):
        save(reading := take(cluster), workspace)
        return reading
    return None


def save_before_destroy(cluster: Descriptor, workspace: Workspace | None) -> None:
    """Of one that stopped itself, only its total can still be had. Its standing charges end here."""
    with contextlib.suppress(TpiError):
        if activity.is_on(cluster, cluster.login.name):
            save_latest(cluster, workspace)
            return
        last, said = read_json(_folder(workspace) / f"{cluster.uuid}.json"), stop_reason.read(cluster)
        if last or said:
            last = last or empty(cluster)
            save(last | {"words": said, "ends": standing_charges.so_far(cluster, last, said, {}, [])}, workspace)


def empty(cluster: Descriptor) -> Reading:
    names = {"cluster": cluster.id, "uuid": cluster.uuid}
    return {"format": FORMAT, **names, "at": 0, "jumphosts": [], "spans": {}, "runs": []}


def close(reading: Reading, workspace: Workspace, since: float) -> None:
    """The nodes that were on when this was read, at `since` on this machine's clock, have just stopped."""
    now = reading["at"] + time.time() - since
    for spans in reading["spans"].values():
        if spans[-1][1] >= reading["at"]:
            spans[-1][1] = now
    save(reading | {"at": now}, workspace)


def saved(workspace: Workspace) -> list[Reading]:
    return [read_json(path) for path in sorted(_folder(workspace).glob("[!.]*.json"))]
