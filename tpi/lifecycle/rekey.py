"""Giving clusters new keys to a bucket while their jobs and mounts go on."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from tpi import providers, text
from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.lifecycle import updates
from tpi.node.storage import bucket_settings
from tpi.storage import status
from tpi.text import Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

_REACHES_NODES_WITHIN = 6  # A steward looks every two seconds, and NFS may hide a change for three.


def _require_ready(cluster: Descriptor, bucket: str) -> None:
    running = providers.machines_of(cluster).running([node.name for node in cluster.nodes])
    if not running.get(cluster.login.name):
        raise TpiError(f"It is stopped. Run `tpi cluster start {cluster.id}`.")
    nodes = [node.name for node in cluster.nodes if running.get(node.name)]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda node: activity.ask(cluster, "keyed-mount", on=node, uuid=bucket)["found"], nodes))
    if behind := list(itertools.compress(nodes, found)):
        raise TpiError(f"An earlier tpi's mount on {text.some(behind)} cannot take another. Let them fall idle once.")


def rekey(workspace: Workspace, storage_id: str, say: Say) -> status.Shown:
    """A cluster that cannot be reached keeps the keys that it has, and makes this fail once the rest is done."""
    storage = status.require_ready(workspace, storage_id)
    backing = providers.backing_of(storage)
    backing.require_new_keys()
    found = stacks.read(workspace)
    done, troubles, changed = {}, [], False
    with updates.exclusive(workspace, storage_id):
        for name in stacks.attached_to(found, storage.uuid):
            try:
                if not (cluster := found[name].descriptor()):
                    raise TpiError(f"Its create did not finish. Run `tpi cluster create --name {name}`.")
                _require_ready(cluster, storage.uuid)
                keys = backing.new_keys_for(cluster.uuid)
                changed |= activity.ask(cluster, "replace-keys", uuid=storage.uuid, keys=keys)["changed"]
                done[name] = cluster.uuid
            except TpiError as error:
                troubles.append(f"'{name}' keeps its old keys. {error}")
        if done and not changed and not troubles:
            raise TpiError(
                f"The key that you have for '{storage_id}' is the one in use on {text.some(done)}, so do not revoke "
                "it. To change it, put the new one in its variables or its profile first."
            )
        if done:
            say(f"Waiting for the programs on {text.some(done)} to take their new keys…")
            time.sleep(_REACHES_NODES_WITHIN + bucket_settings.KEPT_FOR)
        try:
            outcome = backing.end_old_keys(list(done.values()))
        except TpiError as error:
            troubles.append(str(error))
    if troubles:
        raise TpiError("\n".join([*troubles, f"Then run `tpi storage rekey {storage_id}` again."]))
    say(f"{storage_id}: {outcome}")
    return status.info(workspace, storage_id)
