"""Asking a cluster's nodes for their versions and their recent journal."""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tpi.doctor.bundle import journal
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.remote import keys, ssh, waiting
from tpi.spec.names import ADMIN_USER

NODE_WITHIN, CLUSTER_WITHIN = 60, 300  # Seconds.
MOST_OF_NODE, MOST_OF_CLUSTER = 1536 << 10, 48 << 20  # Bytes of the journal's JSON, which is thrice its text.

_SCRIPT = Path(__file__).with_name("collect.sh")
_QUERIES = 3  # That the script makes of the journal.


class NodeReport(NamedTuple):
    name: str
    text: str = ""  # Empty if the node gave nothing.
    problem: str | None = None


class ClusterReport(NamedTuple):
    user: str  # The account that was used.
    nodes: list[NodeReport]


def collect(cluster: Descriptor) -> ClusterReport:
    """What each node says to an admin, or else to this person's own account. Raises if they have neither."""
    most = min(MOST_OF_NODE, MOST_OF_CLUSTER // len(cluster.nodes))
    deadline = time.monotonic() + CLUSTER_WITHIN
    route = ssh.Route(cluster, keys.as_admin(cluster) if keys.is_admin(cluster) else keys.as_person(cluster))
    login = _ask(route, cluster.login.name, most)

    def ask_worker(name: str) -> NodeReport:
        if time.monotonic() > deadline:
            return NodeReport(name, problem=f"Not asked, since the other nodes took {CLUSTER_WITHIN} s.")
        return _ask(route, name, most)

    if not login.text:
        others = " The other nodes are reached through it, and were not asked." if len(cluster.nodes) > 1 else ""
        return ClusterReport(route.user, [login._replace(problem=f"{login.problem}{others}")])
    with ThreadPoolExecutor(8) as pool:
        return ClusterReport(route.user, [login, *pool.map(ask_worker, [node.name for node in cluster.nodes[1:]])])


def _ask(route: ssh.Route, name: str, most: int) -> NodeReport:
    remote = f"sh -s {most // _QUERIES}"
    if route.user == ADMIN_USER:
        remote = f"sudo -n {remote}"
    output, error = _run(route, name, remote, limit=most + (64 << 10))
    sections = _sections(output)
    if not sections:
        return NodeReport(name, problem=str(error or "It gave no answer."))
    parts = {
        "Versions": "\n".join(sections.get("versions", [])),
        "Units": "\n".join(sections.get("units", [])),
        "Journal": journal.render(sections.get("journal", [])) or f"It has no entry that '{route.user}' can read.",
    }
    report = "\n".join(f"## {title}\n{body.rstrip()}\n" for title, body in parts.items())
    return NodeReport(name, report, str(error) if error else None)


def _run(route: ssh.Route, name: str, remote: str, limit: int) -> tuple[str, TpiError | None]:
    """What the script printed, even if it did not finish, and why it did not."""
    # Files, not pipes: the shared connection outlives this command, and would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr, _SCRIPT.open("rb") as script:
        command = route.command(name, remote)
        try:
            with waiting.for_(f"the report of {name}"):
                done = subprocess.run(command, stdin=script, stdout=stdout, stderr=stderr, timeout=NODE_WITHIN)
            status = done.returncode
        except subprocess.TimeoutExpired:
            status = None
        stdout.seek(0)
        stderr.seek(0)
        output, errors = stdout.read(limit).decode(errors="replace"), stderr.read(4096).decode(errors="replace")
    if status is None:
        return output, TpiError(f"It did not finish answering within {NODE_WITHIN} s.")
    if status == ssh.FAILED:
        return output, route.failure(name, errors)
    if status:  # Its standard error is left out: a user's own shell may have printed anything there.
        return output, TpiError(f"`{remote}` ended with status {status} there.")
    return output, None


def _sections(output: str) -> dict[str, list[str]]:
    """The lines after each heading. What comes before the first is from the user's shell, and is left out."""
    sections: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in output.split("\n"):
        if line.startswith("@@ "):
            lines = sections.setdefault(line.removeprefix("@@ "), [])
        elif line:
            lines.append(line)
    return sections
