"""The handlers of `tpi.formats.accounting`."""

from tpi.errors import TpiError
from tpi.formats import accounting as verbs
from tpi.node.accounting import SOCKET, evidence, upkeep
from tpi.node.rpc.serving import answer, table


def _evidence(request: verbs.EvidenceRequest) -> verbs.Evidence:
    if not SOCKET.exists():  # Its folder is closed to all but root.
        raise TpiError("Its accounting's database is down. See `tpi doctor`.")
    return evidence.gather(request)


HANDLERS = table(answer(verbs.STATUS, lambda _: upkeep.status()), answer(verbs.EVIDENCE, _evidence))
