"""The result of one of the doctor's checks, and how it is shown."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from tpi import text

OK, WARNING, FAILED = "ok", "warning", "failed"


class FindingJson(TypedDict):
    """An item of `tpi doctor --json`."""

    id: str
    subject: str
    check: str
    status: str
    message: str
    remedy: str | None
    gbits: float | None


class Finding(NamedTuple):
    subject: str  # "this machine", a cluster or a node.
    check: str
    status: str
    message: str
    remedy: str | None = None  # Of all but those that are OK.
    gbits: float | None = None  # A second, where bandwidth was measured.

    def to_json(self) -> FindingJson:
        return FindingJson(
            id=f"{self.subject}/{self.check}",
            subject=self.subject,
            check=self.check,
            status=self.status,
            message=self.message,
            remedy=self.remedy,
            gbits=self.gbits,
        )


def table(findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """For each finding, its status padded to a column, and the text that follows that."""
    subjects = max((len(finding.subject) for finding in findings), default=0)
    checks = max((len(finding.check) for finding in findings), default=0)
    for finding in findings:
        status, head = f"{finding.status:9}", f"{finding.subject:{subjects}}  {finding.check:{checks}}  "
        body = f"{finding.message}\n→ {finding.remedy}" if finding.remedy else finding.message
        yield status, head + text.printable(body).replace("\n", "\n" + " " * len(status + head))
