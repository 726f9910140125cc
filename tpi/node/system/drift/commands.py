"""`tpi-node PROTOCOL drift …`, which the deploys call, and the requests of `tpi cluster accept-drift`."""

import json
from collections.abc import Callable, Iterable

from tpi.formats.wire import Message
from tpi.node.rpc.serving import Handler, replying
from tpi.node.system.drift import Finding, access, scheduler


def _report(findings: Iterable[Finding]) -> None:
    found = list(findings)
    drift, left = [str(each) for each in found if each.repair], [str(each) for each in found if not each.repair]
    print(json.dumps({"drift": drift, "left": left}))


def _repair_slurm() -> None:
    for finding in scheduler.findings():
        if finding.repair:
            finding.repair()


def main(verb: str) -> None:
    verbs: dict[str, Callable[[], None]] = {
        "begin": lambda: access.begin_update(repair=False),
        "repair-and-begin": lambda: access.begin_update(repair=True),
        "end": access.end_update,
        "access": lambda: _report(access.findings().values()),
        "record-slurm": scheduler.record,
        "repair-slurm": _repair_slurm,
        "slurm": lambda: _report(scheduler.findings()),
    }
    verbs[verb]()


def _accept(request: Message) -> Message:
    access.accept(request["shown"])
    return {}


HANDLERS: dict[str, Handler] = {
    "access-drift": replying(lambda _: {"found": [finding.words for finding in access.findings().values()]}),
    "accept-access": replying(_accept),
}
