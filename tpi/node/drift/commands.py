"""The steps of `tpi-node PROTOCOL drift STEP`, which the deploys call."""

import json
from collections.abc import Callable, Collection

from tpi.formats.drift import DriftReport
from tpi.node.drift import Finding, access, scheduler


def _report(findings: Collection[Finding]) -> None:
    repairable = [str(finding) for finding in findings if finding.repair]
    left = [str(finding) for finding in findings if not finding.repair]
    print(json.dumps(DriftReport(drift=repairable, left=left)))


def _repair_slurm() -> None:
    for finding in scheduler.findings():
        if finding.repair:
            finding.repair()


STEPS: dict[str, Callable[[], None]] = {
    "begin": lambda: access.begin_update(repair=False),
    "repair-and-begin": lambda: access.begin_update(repair=True),
    "end": access.end_update,
    "access": lambda: _report(access.findings().values()),
    "record-slurm": scheduler.record,
    "repair-slurm": _repair_slurm,
    "slurm": lambda: _report(scheduler.findings()),
}
