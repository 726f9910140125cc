"""A change to a stack in its users' terms: what differs, and who gains or loses access."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tpi import text
from tpi.formats import providers
from tpi.formats.storage_descriptor import place_of
from tpi.plan.redaction import is_secret
from tpi.remote.keys import bare, fingerprint
from tpi.spec.addresses import is_the_world
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import Model
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec

_UNDER_ACCESS = ("admins", "deletion_protection", *(f"{provider}.ssh_from" for provider in providers.NAMES))


def shape(spec: Spec) -> str:
    if isinstance(spec, ClusterSpec):
        return f"{spec.worker_count} x {spec.instance_type}"
    if isinstance(spec, NetworkSpec):
        return f"a network of {text.count(len(spec.table.zone_names), 'zone')}"
    noun = "shared volume" if spec.type == "shared" else "bucket"
    return f"{spec.size_gb:,} GB {noun}" if spec.size_gb else f"a {noun}"


def place(spec: Spec) -> str:
    if spec.table.regions:
        return f"on {spec.provider} in {spec.table.regions[0]}"
    location = spec.location("") if isinstance(spec, StorageSpec) else getattr(spec.table, "location", {})
    return f"on {spec.provider} in {where}" if (where := place_of(location)) else f"on {spec.provider}"


def summary(old: Spec, new: Spec) -> str:
    if shape(old) == shape(new):
        return shape(new)
    if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec) and old.instance_type == new.instance_type:
        return f"{old.worker_count} → {shape(new)}"
    if isinstance(old, StorageSpec) and isinstance(new, StorageSpec) and old.size_gb and new.size_gb:
        return f"{old.size_gb:,} → {shape(new)}"
    return f"{shape(old)} → {shape(new)}"


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield prefix + key, value


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    if isinstance(value, dict):
        return " ".join(f"{key}={_shown(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def settings(old: Model | None, new: Model) -> list[str]:
    """Each key that differs, or for something new, each that is not at its default."""
    before = dict(_flat(old.model_dump(mode="json"))) if old else {}
    after, lines = dict(_flat(new.model_dump(mode="json", exclude_defaults=not old))), []
    for key in sorted(before.keys() | after.keys()):
        values = [before.get(key), after.get(key)]
        about_access = key in _UNDER_ACCESS or (key.startswith("users.") and key.endswith((".keys", ".sudo")))
        if values[0] != values[1] and not about_access:
            shown = ["(not shown)" if is_secret(key, _shown(value)) and value else _shown(value) for value in values]
            lines.append(f"{key}: {shown[0]} → {shown[1]}" if old else f"{key}: {shown[1]}")
    return lines


def _keys(whose: str, old: list[str], new: list[str]) -> Iterator[str]:
    for verb, listed, others in (("gains", new, old), ("loses", old, new)):
        for key in listed:
            if bare(key) not in map(bare, others):
                comment = " ".join(key.split()[2:])
                yield f"{whose} {verb} the key {fingerprint(key)}" + f" ({comment})" * bool(comment)


def access(old: Spec | None, new: Spec) -> list[str]:
    lines = []
    if new.deletion_protection != bool(old and old.deletion_protection):
        lines.append(f"deletion protection is turned {'on' if new.deletion_protection else 'OFF'}")
    if isinstance(new, ClusterSpec):
        lines += _of_cluster(old if isinstance(old, ClusterSpec) else None, new)
    if isinstance(new, StorageSpec):
        before, after = (
            [*spec.ssh.clients] if isinstance(spec, StorageSpec) and spec.ssh else [] for spec in (old, new)
        )
        lines += [f"{client} may mount it" for client in after if client not in before]
        lines += [f"{client} may no longer mount it" for client in before if client not in after]
        if isinstance(old, StorageSpec) and old.read_only and not new.read_only:
            lines.append("it becomes writable")
    return lines


def _of_cluster(old: ClusterSpec | None, new: ClusterSpec) -> Iterator[str]:
    yield from _keys("admins", old.admins if old else [], new.admins)
    if old and new.admins and not old.admins:
        yield "tpi's own key stops being an admin's, unless it is among these"
    elif old and old.admins and not {*map(bare, old.admins)} & {*map(bare, new.admins)}:
        yield "NO ADMIN KEEPS ACCESS. Whoever applies this must hold a key that opens it now, and one of the new ones"
    users = old.users if old else {}
    for name in sorted(users.keys() | new.users.keys()):
        was, now = users.get(name), new.users.get(name)
        if not now:
            yield f"user {name} is removed"
            continue
        if not was:
            yield f"user {name} is added" + ", with sudo" * now.sudo
        elif was.sudo != now.sudo:
            yield f"user {name} {'gains' if now.sudo else 'loses'} sudo"
        yield from _keys(f"user {name}", was.keys if was else [], now.keys)
    before, after = (spec.table.ssh_sources if spec else [] for spec in (old, new))
    for cidr in dict.fromkeys(after):
        if cidr not in before:
            yield f"SSH is opened to {cidr}" + (", THE WHOLE INTERNET" if cidr == "0.0.0.0/0" else "")
    if is_the_world(after) and not is_the_world(before) and "0.0.0.0/0" not in after:
        yield "SSH is then open to MUCH OF THE INTERNET"
    yield from (f"SSH is closed to {cidr}" for cidr in dict.fromkeys(before) if cidr not in after)
    was_open, is_open = old and old.table.open_ssh, new.table.open_ssh
    if is_open and not was_open:
        yield f"SSH is opened to {is_open.to_whom}"
    if was_open and not is_open:
        yield f"SSH is closed to {was_open.to_whom}"
    attached = old.attachments() if old else {}
    for storage, read_only in new.attachments().items():
        if attached.get(storage) in ((None,) if read_only else (None, True)):
            yield f"its users can {'read' if read_only else 'read and write'} '{storage}'"
