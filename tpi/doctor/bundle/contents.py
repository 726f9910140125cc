"""Gathering the files of a bundle."""

import contextlib
import logging
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpi.clusters import known
from tpi.doctor import checks, client, findings
from tpi.doctor.bundle import descriptor, nodes, versions
from tpi.doctor.findings import Finding
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.spec.names import ADMIN_USER

log = logging.getLogger(__name__)


@dataclass
class Contents:
    """What goes in a bundle, before it is redacted."""

    findings: list[Finding] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # The text of each, by its path.
    notes: list[str] = field(default_factory=list)  # What is missing, and why.

    @contextlib.contextmanager
    def noting_failure(self, subject: str) -> Iterator[None]:
        """Turn any error into a note. A bug in tpi is just what a bundle is for, so its traceback is kept."""
        try:
            yield
        except (TpiError, OSError) as error:
            self.notes.append(f"{subject}: {error}")
        except Exception as error:
            log.exception("%s failed", subject)
            self.notes.append(f"{subject}: tpi failed with {type(error).__name__}. See tracebacks.txt.")
            self.files["tracebacks.txt"] = self.files.get("tracebacks.txt", "") + traceback.format_exc() + "\n"


def gather(cluster_id: str | None = None, *, deep: bool = False) -> Contents:
    """Run the doctor, and collect versions and logs from this machine, and from one cluster or all that it knows."""
    contents = Contents()
    clusters: list[Descriptor] = []
    with contents.noting_failure("This machine's checks"):
        found, clusters = client.examine()
        contents.findings = [_without_quoted_values(finding) for finding in found]
    with contents.noting_failure("This machine's versions"):
        contents.files["versions.txt"] = versions.of_this_machine()
    if cluster_id:
        clusters = []
        with contents.noting_failure(cluster_id):
            clusters = [known.by_id(cluster_id)]
    for cluster in clusters:
        with contents.noting_failure(f"The checks of {cluster.id}"):
            contents.findings += checks.examine_clusters([cluster], deep=deep)
        with contents.noting_failure(cluster.id):
            _add_cluster(contents, cluster)
    contents.files["findings.txt"] = "".join(f"{status}{row}\n" for status, row in findings.table(contents.findings))
    return contents


def _without_quoted_values(finding: Finding) -> Finding:
    """What is wrong with a stack file is said with the value, which may be a secret in any shape."""
    if finding.check.startswith(client.STACK_CHECK):
        return finding._replace(message="Its file is not valid. `tpi doctor` without --bundle says why.")
    return finding


def _add_cluster(contents: Contents, cluster: Descriptor) -> None:
    folder = f"clusters/{_file_name(cluster.id)}"
    if f"{folder}/descriptor.json" in contents.files:  # One that was connected to may have the id of another.
        folder += f"-{_file_name(cluster.uuid)}"
    contents.files[f"{folder}/descriptor.json"] = descriptor.summary(cluster)
    report = nodes.collect(cluster)
    if report.user != ADMIN_USER:
        contents.notes.append(
            f"{cluster.id}: You are not acting as its admin, so the bundle has only the logs that '{report.user}' "
            "can read, which may be none. An admin's bundle has all."
        )
    for node in report.nodes:
        if node.text:
            contents.files[f"{folder}/{_file_name(node.name)}.txt"] = node.text
        if node.problem:
            contents.notes.append(f"{node.name}: {node.problem}")


def _file_name(name: str) -> str:
    """A connected cluster names itself and its nodes, and must not choose where a bundle unpacks."""
    return "".join(char if char.isalnum() or char == "-" else "_" for char in name)
