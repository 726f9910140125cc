"""Who this person is to tpi, and the keys that their accounts have."""

import getpass
import os
import re
from pathlib import Path
from typing import Any

from tpi import __version__, paths
from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError
from tpi.lifecycle import edits
from tpi.remote import keys
from tpi.spec.reading import read_text
from tpi.spec.stack_file import CLUSTER, StackFile, YamlFile
from tpi.spec.users import check_user_name
from tpi.spec.values import listed, public_key
from tpi.text import Say
from tpi.workspace import backend, defaults
from tpi.workspace.folder import Workspace

Users = dict[str, Any]  # A `users` table as it is written.


def read_key(file_or_key: str | Path) -> str:
    is_text = isinstance(file_or_key, str) and bool(re.match(r"(ssh|ecdsa|sk)-\S+ ", file_or_key))
    try:
        return public_key(str(file_or_key) if is_text else read_text(Path(file_or_key).expanduser()))
    except ValueError as error:
        raise BadInput(f"{'The key' if is_text else file_or_key}: {error}") from None


def login_name() -> str:
    try:
        return check_user_name(re.sub(r"[^a-z0-9_.-]", "-", getpass.getuser().lower()))
    except (ValueError, KeyError, OSError):
        return "user"


def _tables(workspace: Workspace) -> dict[str, Users]:
    """Each `users` table, by cluster id or, for the workspace's defaults, by their file's name."""
    tables = {defaults.FILE: defaults.read(workspace).get("users", {})}
    for cluster_id in workspace.cluster_ids():
        try:
            users = StackFile(workspace.stack_file(cluster_id)).cluster(as_stored=True).users
            tables[cluster_id] = {name: {"keys": user.keys} for name, user in users.items()}
        except TpiError:  # `tpi cluster list` reports it.
            continue
    for cluster in known.connected():
        tables.setdefault(cluster.id, cluster.users)
    return tables


def user_name(workspace: Workspace) -> str:
    """TPI_USER, else the user who has one of this person's keys, else their login name."""
    if chosen := os.environ.get("TPI_USER"):
        return chosen
    users = [(name, listed(user["keys"])) for table in _tables(workspace).values() for name, user in table.items()]
    return next((name for key in keys.held() for name, theirs in users if keys.among([key], theirs)), login_name())


def _shown(key: str) -> dict[str, Any]:
    return {"id": keys.fingerprint(key), "key": key, "comment": " ".join(key.split()[2:]) or None}


def describe(workspace: Workspace) -> dict[str, Any]:
    held, accounts = keys.held(), []
    for cluster in known.refreshed(workspace):
        if keys.opens(held, cluster):
            admin = bool(keys.among(held, cluster.admins))
            accounts.append({"cluster": cluster.id, "user": keys.as_person(cluster).user, "admin": admin})
    return {
        "id": user_name(workspace),
        "version": __version__,
        "home": str(paths.home()),
        "workspace": str(workspace.root),
        "backend": re.sub(r"://[^/]*@", "://", backend.url(workspace)),
        "keys": [_shown(key.public) | {"source": str(key.file or "agent")} for key in held],
        "accounts": accounts,
    }


def list_keys(workspace: Workspace) -> list[dict[str, Any]]:
    """This person's listed keys, each with where it is listed and whether this machine holds it."""
    name, held, found = user_name(workspace), keys.held(), dict[str, dict[str, Any]]()
    for place, table in _tables(workspace).items():
        for key in listed(table.get(name, {}).get("keys", [])):
            status = "HELD" if keys.among(held, [key]) else "ELSEWHERE"
            found.setdefault(keys.bare(key), _shown(key) | {"status": status, "user": name, "in": []})["in"].append(
                place
            )
    return list(found.values())


def add_key(workspace: Workspace, file_or_key: str, clusters: list[str], say: Say) -> list[dict[str, Any]]:
    """Add a key in the defaults, wherever this person has an account, and on `clusters`, which give them one."""
    key, name, tables = read_key(file_or_key), user_name(workspace), _tables(workspace)
    for cluster_id in set(clusters) - tables.keys():
        raise NotFound(f"There is no readable stack file for a cluster '{cluster_id}'. See `tpi cluster list`.")
    places = {place: table for place, table in tables.items() if name in table or place in (defaults.FILE, *clusters)}
    for place, table in places.items():
        for other, user in table.items():
            if other != name and keys.bare(key) in map(keys.bare, listed(user["keys"])):
                raise BadInput(f"That key opens the account '{other}' in {place}. A key can belong to only one.")
    had = {place: list(listed(table.get(name, {}).get("keys", []))) for place, table in places.items()}
    _set(workspace, name, {p: [*old, key] for p, old in had.items() if keys.bare(key) not in map(keys.bare, old)}, say)
    return list_keys(workspace)


def remove_key(workspace: Workspace, which: str, say: Say) -> list[dict[str, Any]]:
    """`which` is a key's fingerprint, comment, text or file."""
    mine = list_keys(workspace)
    text = keys.bare(read_key(which) if Path(which[:255]).expanduser().is_file() else which)
    chosen = [key for key in mine if which in (key["id"], key["comment"]) or text == keys.bare(key["key"])]
    if len(chosen) != 1:
        raise NotFound(
            f"{len(chosen) or 'None'} of your keys match '{which}'. Name one by its id in `tpi me sshkey list`."
        )
    name, tables, gone = chosen[0]["user"], _tables(workspace), keys.bare(chosen[0]["key"])
    left = {p: [key for key in listed(tables[p][name]["keys"]) if keys.bare(key) != gone] for p in chosen[0]["in"]}
    if last := [place for place, kept in left.items() if not kept and place != defaults.FILE]:
        raise TpiError(f"That is your last key on {', '.join(last)}. Add another first, or remove users.{name} there.")
    _set(workspace, name, left, say)
    return list_keys(workspace)


def _with_keys(table: dict[str, Any], name: str, new: list[str]) -> None:
    """In place, to keep the comments."""
    if not new:
        del table["users"][name]
    elif name in table.setdefault("users", {}):
        table["users"][name]["keys"] = new
    else:
        table["users"][name] = {"keys": new}


def _set(workspace: Workspace, name: str, changes: dict[str, list[str]], say: Say) -> None:
    deployed = {cluster.id: cluster for cluster in known.refreshed(workspace)}
    for place, new in changes.items():

        def edit(file: StackFile, new: list[str] = new) -> dict[str, Any]:
            _with_keys(file.table(CLUSTER), name, new)
            return {}

        if place == defaults.FILE:
            settings = YamlFile(workspace.root / place)
            _with_keys(settings.data.setdefault("defaults", {}), name, new)
            settings.save()
            say(f"Edited {settings.path}, for new clusters.")
        elif place not in workspace.cluster_ids():
            say(f"'{place}' is not in this workspace: ask its operator to change users.{name}.")
        elif place in deployed and keys.is_admin(deployed[place]):
            edits.change(workspace, place, edit, say)
            say(f"Updated '{place}'.")
        else:
            edit(file := StackFile(workspace.stack_file(place)))
            file.save()
            say(f"Edited {file.path}. It takes effect when an operator runs `pulumi up`.")
