"""Making a node's accounts match the cluster's list. Runs as root, and never writes inside a user's folder."""

import contextlib
import functools
import grp
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tpi.errors import TpiError
from tpi.files import locked, read_json, read_or_nothing, write_atomic, write_if_changed
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.daemon import stop_requests
from tpi.node.slurm import whole_queue
from tpi.node.system import firewall, logins
from tpi.node.system.drift import descriptions

# {"login": whether this node faces outward, "admin": {"name", "keys"}, "users": {name: {"uid", "keys", "sudo"}}}
WANTED = Path("/etc/tpi/accounts.json")
SUDOERS = Path("/etc/sudoers.d/tpi-users")
OWN_KEY = ".ssh/id_tpi"  # In each home, for going from node to node.
_SKELETON = Path("/etc/skel")

_HOME_FILES = {
    # Debian's pip refuses to install outside a virtual environment. This lets it use ~/.local, which all
    # nodes share. Root's pip, which could harm the system, still refuses.
    ".config/pip/pip.conf": "[global]\nbreak-system-packages = true\n",
}
_BASHRC = f"""\
[[ ":$PATH:" = *":$HOME/.local/bin:"* ]] || export PATH="$HOME/.local/bin:$PATH"
eval "$({layout.VARIABLES})"

"""
_FOR_EVERYONE = f"""\
Cmnd_Alias TPI_ROUTINE = {whole_queue.AS_ROOT}, {firewall.GUARD_PORTS}
Defaults!TPI_ROUTINE !log_allowed, !pam_session
%{layout.USERS_GROUP} ALL=(root) NOPASSWD: {stop_requests.AS_ROOT}, TPI_ROUTINE
"""
DEVICE_GROUPS = ("render", "video")  # AMD's GPUs are open only to these.


def apply() -> None:
    wanted = read_json(WANTED)
    users: dict[str, dict[str, Any]] = wanted["users"]
    _run("groupadd", "--force", f"--gid={layout.USERS_GID}", layout.USERS_GROUP)
    if (ours := _made()) != set(grp.getgrnam(layout.USERS_GROUP).gr_mem):
        _run("gpasswd", f"--members={','.join(sorted(ours))}", layout.USERS_GROUP)
    for name, user in users.items():
        check_free(name, user["uid"], ours - users.keys())

    layout.AUTHORIZED_KEYS.mkdir(parents=True, exist_ok=True)
    _authorize(wanted["admin"]["name"], wanted["admin"]["keys"])
    write_if_changed(SUDOERS, _sudoers(users), mode=0o440)
    for name in sorted(ours - users.keys()):
        _remove(name, wanted["login"])
    for name, user in users.items():
        with locked(layout.KEYS / "lock"):  # Other nodes are doing the same.
            internal_key = _make_folders(name, user["uid"])
        if name not in ours:
            _add(name, user["uid"])
        # The key in a user's home opens only workers: a copy of it must not outlast their listed keys.
        _authorize(name, user["keys"] + ([] if wanted["login"] else [internal_key]))
    logins.end_revoked()


def _sudoers(users: dict[str, dict[str, Any]]) -> str:
    lines = [f'"{name}" ALL=(ALL) NOPASSWD:ALL\n' for name, user in users.items() if user["sudo"]]
    return _FOR_EVERYONE + "".join(lines)


def differences() -> list[str]:
    """What has been changed by hand of the accounts, their keys and their sudo."""
    wanted = read_json(WANTED)
    users, keys = wanted["users"], {wanted["admin"]["name"]: wanted["admin"]["keys"]}
    members = {name for group in grp.getgrall() if group.gr_name == layout.USERS_GROUP for name in group.gr_mem}
    found = [f"{name} was added to the group {layout.USERS_GROUP}" for name in sorted(members - users.keys())]
    for name in sorted(users.keys() - members):
        found.append(f"{name} was taken out of {layout.USERS_GROUP}" if name in _made() else f"{name} was deleted")
    if (sudoers := read_or_nothing(SUDOERS)) != _sudoers(users):
        found.append(f"{SUDOERS} was changed{descriptions.of_sudoers(_sudoers(users), sudoers)}")
    for name, user in users.items():
        internal = "" if wanted["login"] else read_or_nothing(layout.KEYS / "users" / f"{name}.pub")
        keys[name] = user["keys"] + descriptions.key_lines(internal)
    for name, its in keys.items():
        listed = descriptions.key_lines(read_or_nothing(path := layout.AUTHORIZED_KEYS / name))
        found += [f"{name} was given {descriptions.key(key)}, in {path}" for key in listed if key not in its]
        found += [f"{name} has lost {descriptions.key(key)}, in {path}" for key in its if key not in listed]
    return found


def _made() -> set[str]:
    """tpi's accounts, whatever has been done to their group."""
    return {account.pw_name for account in pwd.getpwall() if Path(account.pw_dir) == layout.HOMES / account.pw_name}


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise TpiError(f"{command[0]} failed: {done.stderr.strip()}")


def check_free(name: str, uid: int, leaving: set[str]) -> None:
    for account in pwd.getpwall():
        if account.pw_name == name and (account.pw_uid, account.pw_dir) != (uid, str(layout.HOMES / name)):
            raise TpiError(f"users.{name}: this node already has that account, with UID {account.pw_uid}.")
        if account.pw_uid == uid and account.pw_name not in {name, *leaving}:
            raise TpiError(f"users.{name}: UID {uid} belongs to '{account.pw_name}'. Give '{name}' a `uid`.")
    for home in layout.HOMES.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if not home.name.startswith(".") and ((owner := home.lstat().st_uid) == uid) != (home.name == name):
                raise TpiError(
                    f"users.{name}: UID {uid} does not fit the files in {home}, which belong to UID {owner}. "
                    "A name keeps its UID, and nobody else gets it."
                )


def _authorize(name: str, keys: list[str]) -> None:
    write_if_changed(layout.AUTHORIZED_KEYS / name, "".join(f"{key}\n" for key in keys))


def _add(name: str, uid: int) -> None:
    _run("groupadd", "--force", f"--gid={uid}", name)
    groups = [layout.USERS_GROUP, *(group.gr_name for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS)]
    _run(
        "useradd",
        f"--uid={uid}",
        f"--gid={name}",
        f"--groups={','.join(groups)}",
        f"--home-dir={layout.HOMES / name}",
        "--no-create-home",
        "--no-log-init",
        "--shell=/bin/bash",
        "--password=*",
        name,
    )


def _remove(name: str, login: bool) -> None:
    """End their access, jobs and sessions. Their files stay."""
    (layout.AUTHORIZED_KEYS / name).unlink(missing_ok=True)
    # A worker may get here first, and a job that it only killed would count as Failed.
    if login or not subprocess.run(["pgrep", f"--uid={name}"], capture_output=True).returncode:
        with contextlib.suppress(slurm.SlurmError):  # Without the account, their jobs cannot start anyway.
            slurm.call("scancel", f"--user={name}", timeout=15 if login else 3)
    subprocess.run(["pkill", "--signal=KILL", f"--uid={name}"], check=False)
    _run("userdel", "--force", name)


def _own_files() -> dict[str, str]:
    bashrc = _SKELETON / ".bashrc"
    return _HOME_FILES | {".bashrc": _BASHRC + (bashrc.read_text() if bashrc.exists() else "")}


@functools.cache
def first_files() -> dict[str, bytes]:
    """Those that a new home has, but for its key."""
    skeleton = (path for path in _SKELETON.rglob("*") if path.is_file() and os.access(path, os.R_OK))
    own = {name: content.encode() for name, content in _own_files().items()}
    return {str(path.relative_to(_SKELETON)): path.read_bytes() for path in skeleton} | own


def _make_folders(name: str, uid: int) -> str:
    """Make the user's private folders if they are new, and give their key for going from node to node."""
    for folder in (layout.JOBS / name, layout.UPLOADS / name):
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == 0:
            os.lchown(folder, uid, uid)

    public_key = layout.KEYS / "users" / f"{name}.pub"
    if not (layout.HOMES / name).exists():
        # Filled while it is still root's, and only then handed over.
        draft = Path(tempfile.mkdtemp(prefix=".new-", dir=layout.HOMES))
        shutil.copytree(_SKELETON, draft, symlinks=True, dirs_exist_ok=True)
        draft.chmod(0o700)
        for path, content in _own_files().items():
            write_if_changed(draft / path, content)
        (draft / ".ssh").mkdir(mode=0o700, exist_ok=True)
        _run(
            "ssh-keygen",
            "-q",
            "-t",
            "ed25519",
            "-N",
            "",
            "-C",
            f"{name}@cluster",
            "-f",
            draft / OWN_KEY,
        )
        public_key.parent.mkdir(exist_ok=True)
        write_atomic(public_key, (draft / f"{OWN_KEY}.pub").read_text())
        _run("chown", "--recursive", "--no-dereference", f"{uid}:{uid}", draft)
        draft.rename(layout.HOMES / name)
    return public_key.read_text().strip()
