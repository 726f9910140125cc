"""Who this person is to tpi, and the keys that their accounts have."""

import getpass
import logging
import os
import re
from pathlib import Path
from typing import TypedDict

from tpi import __version__, paths
from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError
from tpi.lifecycle import edits
from tpi.remote import keys
from tpi.spec.reading import Values, read_text
from tpi.spec.stack_file import CLUSTER, StackFile, YamlFile
from tpi.spec.users import check_user_name
from tpi.spec.values import public_key
from tpi.text import Say
from tpi.workspace import backend, defaults
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)

_Users = dict[str, list[str]]  # Each user's public keys.


class KeyInfo(TypedDict):
    id: str  # Its fingerprint.
    key: str
    comment: str | None


class HeldKey(KeyInfo):
    source: str  # Its file, or "agent".


class AccountInfo(TypedDict):
    cluster: str
    user: str
    admin: bool


class Profile(TypedDict):
    """What `tpi me --json` prints."""

    id: str
    version: str
    home: str
    workspace: str
    backend: str
    keys: list[HeldKey]
    accounts: list[AccountInfo]


_Places = TypedDict("_Places", {"in": list[str]})  # Cluster ids, and the file of the workspace's defaults.


class ListedKey(KeyInfo, _Places):
    """An entry of `tpi me sshkey list --json`."""

    status: str  # HELD on this machine, or ELSEWHERE.
    user: str


def read_key(file_or_key: str | Path) -> str:
    """A public key, given as its text or its file."""
    is_text = isinstance(file_or_key, str) and bool(re.match(r"(ssh|ecdsa|sk)-\S+ ", file_or_key))
    try:
        return public_key(str(file_or_key) if is_text else read_text(Path(file_or_key).expanduser()))
    except ValueError as error:
        raise BadInput(f"{'The key' if is_text else file_or_key}: {error}") from None


def login_name() -> str:
    """This person's login name on this machine, made fit for a cluster."""
    try:
        return check_user_name(re.sub(r"[^a-z0-9_.-]", "-", getpass.getuser().lower()))
    except (ValueError, KeyError, OSError):  # It is reserved, or this UID has no name.
        return "user"


def _users_by_place(workspace: Workspace) -> dict[str, _Users]:
    """Each list of users, by cluster id or, for the workspace's defaults, by their file's name."""
    default_users = defaults.read(workspace).get("users", {})
    places: dict[str, _Users] = {defaults.FILE: {name: _as_list(user["keys"]) for name, user in default_users.items()}}
    for cluster_id in workspace.cluster_ids():
        try:
            users = StackFile(workspace.stack_file(cluster_id)).cluster(as_stored=True).users
        except TpiError as error:  # `tpi cluster list` reports it.
            log.info("Cannot read the users of '%s': %s", cluster_id, error)
            continue
        places[cluster_id] = {name: user.keys for name, user in users.items()}
    for cluster in known.connected():
        places.setdefault(cluster.id, {name: account["keys"] for name, account in cluster.users.items()})
    return places


def _as_list(written: str | list[str]) -> list[str]:
    return [written] if isinstance(written, str) else list(written)


def user_name(workspace: Workspace) -> str:
    """TPI_USER, else the user who has one of this person's keys, else their login name."""
    if chosen := os.environ.get("TPI_USER"):
        return chosen
    users = [user for users in _users_by_place(workspace).values() for user in users.items()]
    return next((name for key in keys.held() for name, theirs in users if keys.matching([key], theirs)), login_name())


def _key_info(key: str) -> KeyInfo:
    return {"id": keys.fingerprint(key), "key": key, "comment": " ".join(key.split()[2:]) or None}


def _has_key(listed_keys: list[str], key: str) -> bool:
    return keys.without_comment(key) in map(keys.without_comment, listed_keys)


def describe(workspace: Workspace) -> Profile:
    """Who this person is, the keys that this machine holds, and the accounts that those open."""
    held, accounts = keys.held(), []
    for cluster in known.refreshed(workspace):
        if keys.opens(held, cluster):
            is_admin = bool(keys.matching(held, cluster.admins))
            accounts.append(AccountInfo(cluster=cluster.id, user=keys.as_person(cluster).user, admin=is_admin))
    return {
        "id": user_name(workspace),
        "version": __version__,
        "home": str(paths.home()),
        "workspace": str(workspace.root),
        "backend": re.sub(r"://[^/]*@", "://", backend.url(workspace)),  # Without its password.
        "keys": [{**_key_info(key.public), "source": str(key.file or "agent")} for key in held],
        "accounts": accounts,
    }


def list_keys(workspace: Workspace) -> list[ListedKey]:
    """This person's listed keys, each with where it is listed and whether this machine holds it."""
    name, held = user_name(workspace), keys.held()
    found: dict[str, ListedKey] = {}
    for place, users in _users_by_place(workspace).items():
        for key in users.get(name, []):
            status = "HELD" if keys.matching(held, [key]) else "ELSEWHERE"
            entry = found.setdefault(
                keys.without_comment(key), {**_key_info(key), "status": status, "user": name, "in": []}
            )
            entry["in"].append(place)
    return list(found.values())


def add_key(workspace: Workspace, file_or_key: str, clusters: list[str], say: Say) -> list[ListedKey]:
    """Add a key in the defaults, wherever this person has an account, and on `clusters`, which give them one."""
    key, name, places = read_key(file_or_key), user_name(workspace), _users_by_place(workspace)
    if unknown := [cluster_id for cluster_id in clusters if cluster_id not in places]:
        raise NotFound(f"There is no readable stack file for a cluster '{unknown[0]}'. See `tpi cluster list`.")
    changes = {}
    for place, users in places.items():
        if name not in users and place not in (defaults.FILE, *clusters):
            continue
        for other, theirs in users.items():
            if other != name and _has_key(theirs, key):
                raise BadInput(f"That key opens the account '{other}' in {place}. A key can belong to only one.")
        own = users.get(name, [])
        if not _has_key(own, key):
            changes[place] = [*own, key]
    _set_keys(workspace, name, changes, say)
    return list_keys(workspace)


def remove_key(workspace: Workspace, which: str, say: Say) -> list[ListedKey]:
    """Remove one of this person's keys wherever it is listed. `which` is its fingerprint, comment, text or file."""
    own = list_keys(workspace)
    text = keys.without_comment(read_key(which) if Path(which[:255]).expanduser().is_file() else which)
    chosen = [key for key in own if which in (key["id"], key["comment"]) or text == keys.without_comment(key["key"])]
    if len(chosen) != 1:
        raise NotFound(
            f"{len(chosen) or 'None'} of your keys match '{which}'. Name one by its id in `tpi me sshkey list`."
        )
    name, places, gone = chosen[0]["user"], _users_by_place(workspace), keys.without_comment(chosen[0]["key"])
    left = {
        place: [key for key in places[place][name] if keys.without_comment(key) != gone] for place in chosen[0]["in"]
    }
    if last := [place for place, kept in left.items() if not kept and place != defaults.FILE]:
        raise TpiError(f"That is your last key on {', '.join(last)}. Add another first, or remove users.{name} there.")
    _set_keys(workspace, name, left, say)
    return list_keys(workspace)


def _put_keys(table: Values, name: str, new: list[str]) -> None:
    """Set a user's keys in a file's table. It is changed in place, to keep its comments."""
    if not new:
        del table["users"][name]
        for team in table.get("teams", {}).values():
            members = [team["members"]] if isinstance(team["members"], str) else team["members"]
            if name in members:
                team["members"] = [member for member in members if member != name]
    elif name in table.setdefault("users", {}):
        table["users"][name]["keys"] = new
    else:
        table["users"][name] = {"keys": new}


def _set_keys(workspace: Workspace, name: str, changes: dict[str, list[str]], say: Say) -> None:
    """Give a user these keys in each place, and apply that to the clusters of which this person is an admin."""
    deployed = {cluster.id: cluster for cluster in known.refreshed(workspace)}
    for place, new in changes.items():

        def edit(file: StackFile, new: list[str] = new) -> Values:
            _put_keys(file.table(CLUSTER), name, new)
            return {}

        if place == defaults.FILE:
            settings = YamlFile(workspace.root / place)
            _put_keys(settings.data.setdefault("defaults", {}), name, new)
            settings.save()
            say(f"Edited {settings.path}, for new clusters.")
        elif place not in workspace.cluster_ids():
            say(f"'{place}' is not in this workspace: ask its operator to change users.{name}.")
        elif place in deployed and keys.is_admin(deployed[place]):
            edits.change(workspace, place, edit, say)
            say(f"Updated '{place}'.")
        else:
            file = StackFile(workspace.stack_file(place))
            edit(file)
            file.save()
            say(f"Edited {file.path}. It takes effect when an operator runs `pulumi up`.")
