"""Giving clusters new keys to a bucket while their jobs and mounts go on."""

import time

from tpi import providers, text
from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.buckets import KeyedMountRequest, ReplaceKeysRequest
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import KEYED_MOUNT, REPLACE_KEYS
from tpi.lifecycle import updates
from tpi.node.storage import bucket_settings
from tpi.storage import status
from tpi.storage.status import StorageInfo
from tpi.text import Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

_REACHES_NODES_WITHIN = 6  # Seconds. The node daemon looks every two seconds, and NFS may hide a change for three.


def _require_ready(cluster: Descriptor, bucket_uuid: str) -> None:
    """Raise unless a cluster is on, and all its mounts of this bucket can take another key."""
    running = activity.power_states(cluster)
    if not running.get(cluster.login.name):
        raise TpiError(f"It is stopped. Run `tpi cluster start {cluster.id}`.")
    nodes = [node.name for node in cluster.nodes if running.get(node.name)]
    replies = activity.ask_each(cluster, KEYED_MOUNT, KeyedMountRequest(uuid=bucket_uuid), nodes)
    if behind := [node for node, reply in replies.items() if reply["found"]]:
        raise TpiError(f"An earlier tpi's mount on {text.some(behind)} cannot take another. Let them fall idle once.")


def rekey(workspace: Workspace, storage_id: str, say: Say) -> StorageInfo:
    """Give each cluster that has a bucket new keys to it, and then end the old ones.

    A cluster that cannot be reached keeps the keys that it has, and makes this fail once the others are done.
    """
    storage = status.require_ready(workspace, storage_id)
    backing = providers.backing_of(storage)
    backing.require_new_keys()
    found = stacks.read(workspace)
    done, problems, changed = {}, [], False
    with updates.lock_stack(workspace, storage_id):
        for name in stacks.attached_to(found, storage.uuid):
            try:
                cluster = found[name].descriptor()
                if not cluster:
                    raise TpiError(f"Its create did not finish. Run `tpi cluster create --name {name}`.")
                _require_ready(cluster, storage.uuid)
                keys = backing.new_keys_for(cluster.uuid)
                if keys is None:
                    raise TpiError("You have no keys to give it.")
                reply = activity.ask(cluster, REPLACE_KEYS, ReplaceKeysRequest(uuid=storage.uuid, keys=keys))
                changed |= reply["changed"]
                done[name] = cluster.uuid
            except TpiError as error:
                problems.append(f"'{name}' keeps its old keys. {error}")
        if done and not changed and not problems:
            raise TpiError(
                f"The key that you have for '{storage_id}' is the one in use on {text.some(done)}, so do not revoke "
                "it. To change it, put the new one in its variables or its profile first."
            )
        if done:
            say(f"Waiting for the programs on {text.some(done)} to take their new keys…")
            time.sleep(_REACHES_NODES_WITHIN + bucket_settings.KEY_CACHED_FOR)
        try:
            outcome = backing.end_old_keys(list(done.values()))
        except TpiError as error:
            problems.append(str(error))
    if problems:
        raise TpiError("\n".join([*problems, f"Then run `tpi storage rekey {storage_id}` again."]))
    say(f"{storage_id}: {outcome}")
    return status.info(workspace, storage_id)
