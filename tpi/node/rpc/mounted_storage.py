"""`volume_files` on a cluster, where the storage may be a bucket's mount."""

import os
import time

from tpi.errors import TpiError
from tpi.formats import layout, volume_verbs
from tpi.formats.wire import Wire
from tpi.node.rpc import serving, volume_files
from tpi.node.storage import bucket_uploads


def _put(request: volume_verbs.PutRequest, wire: Wire) -> None:
    """Receive files. To a bucket's mount, the copy ends only once they are in the bucket."""
    began = time.time()

    def await_uploads() -> None:
        for mount in bucket_uploads.mounts():
            if str(mount.path) == request["root"] and (left := bucket_uploads.flush_one(mount, began, lambda: True)):
                raise TpiError(f"{left[0]} has yet to reach the bucket. The login node keeps it, and goes on trying.")

    os.umask(layout.USERS_UMASK)
    volume_files.put(request, wire, await_uploads)


HANDLERS = volume_files.HANDLERS | serving.table(serving.converse(volume_verbs.PUT, _put))
