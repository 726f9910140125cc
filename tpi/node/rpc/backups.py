"""The handlers of the requests in `tpi.formats.backup`. A backup and a restore share their two verbs."""

from tpi.formats.backup import BACKUP_PROGRESS, BACKUP_START, ProgressRequest
from tpi.formats.wire import Message, Wire
from tpi.node.backup import tasks
from tpi.node.rpc.serving import converse, table


def _start(message: Message, wire: Wire) -> None:
    tasks.start(tasks.checked_request(message))
    wire.send({})


def _progress(request: ProgressRequest, wire: Wire) -> None:
    wire.send(tasks.progress(request["id"], request["heard"]))


HANDLERS = table((BACKUP_START.name, _start), converse(BACKUP_PROGRESS, _progress))
