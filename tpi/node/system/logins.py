"""Ending the SSH connections that were opened with a key which no longer counts.

sshd checks a key once, and a client can go on opening sessions over that connection for as long as it likes.
"""

import contextlib
import re
import signal
import subprocess
from pathlib import Path

from tpi.formats import layout
from tpi.node.system import processes

_MONITOR = re.compile(rb"sshd[\w-]*: (\S+) \[priv\]")  # Root's process of a connection.
_ACCEPTED = re.compile(r"^Accepted publickey for .* ssh2: \S+ (SHA256:\S+)$", re.M)


def end_revoked() -> None:
    """End them, for tpi's accounts only. The login that this runs under stays: the update goes on through it."""
    listed = layout.AUTHORIZED_KEYS
    logins = {pid: (account, _accepted_key(pid)) for pid, account in _connections() if (listed / account).exists()}
    ours = [logins[pid] for pid in processes.ancestors() if pid in logins]
    for pid, (account, key) in logins.items():
        if not key or (account, key) in ours:
            continue
        if key not in _output("ssh-keygen", "-l", "-f", str(listed / account)).split():
            processes.send([*processes.children(pid), pid], signal.SIGKILL)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


def _connections() -> list[tuple[int, str]]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(*processes.GONE):
            if (match := _MONITOR.match((folder / "cmdline").read_bytes())) and folder.stat().st_uid == 0:
                found.append((int(folder.name), match[1].decode(errors="replace")))
    return found


def _accepted_key(pid: int) -> str | None:
    """The fingerprint of a connection's key, which only sshd's log has."""
    accepted = _ACCEPTED.findall(_output("journalctl", "--boot", "--output=cat", "_UID=0", f"_PID={pid}"))
    return accepted[-1] if accepted else None
