"""Everything on this node that lets someone in, or makes them root, beyond the accounts and keys of the stack file."""

import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpi.formats import layout, parsing
from tpi.formats.accounts import Accounts
from tpi.node.system import access_files, accounts

# The kinds of grant.
ACCOUNT, ROOT_UID, PASSWORD = "account", "uid-0", "password"
GROUP, MAIN_GROUP, KEY, FILE = "group", "gid", "key", "file"

_ETC = Path("/etc")
_FILES = ("sudoers", "sudoers.d/*", "ssh/sshd_config", "ssh/sshd_config.d/*.conf")
_KEY_FILES = (".ssh/authorized_keys", ".ssh/authorized_keys2")
_NO_SHELLS = ("nologin", "false", "sync")
# These amount to root. Other groups count only for an account that can log in, since packages add their own to them.
_POWERFUL = ("admin", "disk", "docker", "incus-admin", "kmem", "libvirt", "lxd", "root", "shadow", "sudo", "wheel")
_FIRST_PERSON = 1000
_MOST_BYTES = 1 << 20


class Grant(NamedTuple):
    """One way to get in, or to become root."""

    kind: str
    subject: str  # An account, or a file's path.
    detail: str = ""  # A group, a key's line, or the file's content.
    place: str = ""  # The file that lists the key.


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str
    has_shell: bool
    has_password: bool  # Or needs none.
    has_expired: bool

    def run(self, *command: str, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        """Run a command as this account. Root never opens a file in a home itself."""
        return subprocess.run(
            ["timeout", "--signal=KILL", "10", *command],
            input=stdin,
            capture_output=True,
            errors="surrogateescape",
            cwd="/",
            user=self.uid,
            group=self.gid,
            extra_groups=[],
        )

    def read(self, path: str) -> str:
        return self.run("head", f"--bytes={_MOST_BYTES}", "--", path).stdout


def _table(name: str, columns: int) -> list[list[str]]:
    """The machine's own entries, and not those of a directory service."""
    rows = (line.split(":") for line in (_ETC / name).read_text(errors="surrogateescape").splitlines())
    return [row for row in rows if len(row) == columns and row[0][:1] not in "+-#"]


def local_accounts() -> dict[str, Account]:
    shadow, today, found = {row[0]: row for row in _table("shadow", 9)}, time.time() // 86_400, {}
    for name, password, uid, gid, _, home, shell in _table("passwd", 7):
        expiry = ""
        if password == "x":
            password, expiry = (shadow[name][1], shadow[name][7]) if name in shadow else ("*", "")
        if uid.isdecimal() and gid.isdecimal():
            has_shell, has_password = Path(shell).name not in _NO_SHELLS, password[:1] not in ("!", "*")
            has_expired = expiry.isdecimal() and 0 < int(expiry) <= today
            found[name] = Account(name, int(uid), int(gid), home, has_shell, has_password, has_expired)
    return found


def stack_accounts() -> set[str]:
    """The accounts that the stack file asks for."""
    wanted = parsing.read(Accounts, accounts.WANTED)
    return {wanted["admin"]["name"], *wanted["users"]} if wanted else set()


def survey() -> set[Grant]:
    """All that this node grants now."""
    ours, key_files, groups, found = stack_accounts(), _key_files(), _table("group", 4), set(_files())
    for account in local_accounts().values():
        name = account.name
        own = set() if account.has_expired else set(_ways_in(account, key_files, name in ours))
        found |= own
        usual = (name, layout.USERS_GROUP, *accounts.DEVICE_GROUPS) if name in ours else (name, layout.USERS_GROUP)
        for group, _, gid, members in groups:
            if group in _POWERFUL or ((own or name in ours) and group not in usual):
                if name in members.split(","):
                    found.add(Grant(GROUP, name, group))
                elif gid == str(account.gid) and (name in ours or group in _POWERFUL):
                    found.add(Grant(MAIN_GROUP, name, group))
    return found


def _ways_in(account: Account, key_files: list[str], is_ours: bool) -> Iterator[Grant]:
    name = account.name
    if account.uid == 0:
        yield Grant(ROOT_UID, name)
    if not account.has_shell:
        return
    if account.has_password:
        yield Grant(PASSWORD, name)
    if is_ours:  # sshd takes their keys only from root's files.
        return
    keys = list(_keys(account, key_files))
    yield from keys
    if name != "root" and (keys or account.has_password or account.uid >= _FIRST_PERSON):
        yield Grant(ACCOUNT, name)


def _key_files() -> list[str]:
    """Where keys may be listed: sshd's usual files, and those that its settings name."""
    settings = subprocess.run(["/usr/sbin/sshd", "-T"], capture_output=True, errors="replace").stdout
    named = " ".join(re.findall(r"^authorizedkeysfile (.*)", settings, re.M)).split()
    return [*_KEY_FILES, *(name for name in named if name != "none")]


def _keys(account: Account, key_files: list[str]) -> Iterator[Grant]:
    tokens = {"%%": "%", "%h": account.home, "%u": account.name, "%U": str(account.uid)}
    paths = {str(Path(account.home, re.sub("%[%huU]", lambda token: tokens[token[0]], name))) for name in key_files}
    for path in paths:
        yield from (Grant(KEY, account.name, line, path) for line in access_files.key_lines(account.read(path)))


def _files() -> Iterator[Grant]:
    """The files of sudo and sshd. The deploys check their own, and a hold comes and goes between updates."""
    ours = (accounts.SUDOERS, layout.SSHD_FILE, layout.SSHD_PENALTIES, layout.HOLD)
    for path in (path for pattern in _FILES for path in _ETC.glob(pattern)):
        is_ignored = path.parent.name == "sudoers.d" and ("." in path.name or path.name.endswith("~"))
        if path.is_file() and not is_ignored and path not in ours:
            yield Grant(FILE, str(path), path.read_text(errors="surrogateescape"))
