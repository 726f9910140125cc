"""Ending a request that a mount holds up. NFS waits for its server for ever, which suits a job and not a command."""

import os
import threading
import time

from tpi.errors import TpiError
from tpi.files import read_number
from tpi.formats import layout
from tpi.formats.pulse import KEY
from tpi.formats.wire import Message, Wire
from tpi.node.rpc.serving import Handler
from tpi.node.system import pulse

DEAD_AFTER = 120


def watched(handler: Handler) -> Handler:
    """`handler`, with a pulse if the client wants one, and a watch on the state volume and the request's storage."""

    def handle(request: Message, wire: Wire) -> None:
        if request.pop(KEY, False):
            pulse.start()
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
            with pulse.waiting_for(f"the server of {path}"):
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
