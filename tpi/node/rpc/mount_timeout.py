"""Ending a request that a mount holds up. NFS waits for its server for ever, which suits a job and not a command."""

import os
import threading
import time

from tpi.errors import TpiError
from tpi.files import read_number
from tpi.formats import layout
from tpi.formats.wire import Message, Wire
from tpi.node.rpc.serving import Handler

DEAD_AFTER = 120


def watched(handler: Handler) -> Handler:
    """`handler`, with a watch on the state volume and on the storage that the request names."""

    def handle(request: Message, wire: Wire) -> None:
        root = request.get("root")
        for path in [str(layout.STATE), root] if isinstance(root, str) else [str(layout.STATE)]:
            threading.Thread(target=_watch, args=(path, wire), daemon=True).start()
        handler(request, wire)

    return handle


def _watch(path: str, wire: Wire) -> None:
    time.sleep(1)  # Most requests are over by then.
    limit = min(DEAD_AFTER, read_number(layout.BUCKET_PATIENCE) or DEAD_AFTER)
    while True:
        alarm = threading.Timer(limit, _give_up, (path, limit, wire))
        alarm.daemon = True
        alarm.start()
        try:
            os.statvfs(path)  # Never answered from a cache.
        except OSError:  # It answers, if only with an error, which the request will meet itself.
            return
        finally:
            alarm.cancel()
        time.sleep(limit / 10)


def _give_up(path: str, limit: int, wire: Wire) -> None:
    try:
        why = f"{path} does not answer on the cluster, and has not for {limit} s. Check its server, and try again."
        wire.send_error(TpiError(why))
        os.closerange(0, 3)  # Ending may itself wait for the mount, and the client must not.
    finally:
        os._exit(1)
