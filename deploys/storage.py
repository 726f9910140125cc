"""Mounts, and the settings with which jobs reach buckets."""

import json
from pathlib import Path
from typing import Any

from tpi.deploys import mount_units, packages
from tpi.deploys.mount_units import Mount
from tpi.deploys.operations import deploy, installed, on_change, put, unless, writing
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout, storage_descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.node import PROTOCOL
from tpi.node.storage import bucket_settings
from tpi.node.system import accounts

# Someone with AWS or rclone settings of their own keeps them.
_VARIABLES = f"""\
home=$(getent passwd "$(id -u)" | cut -d: -f6)
if [ -s {bucket_settings.FOR_PEOPLE}/aws ]; then
  [ -n "${{AWS_ACCESS_KEY_ID-}}" ] || [ -e "$home/.aws/config" ] || [ -e "$home/.aws/credentials" ] ||
    offer AWS_CONFIG_FILE {bucket_settings.FOR_PEOPLE}/aws
  [ -s "$home/.config/rclone/rclone.conf" ] || offer RCLONE_CONFIG {bucket_settings.FOR_PEOPLE}/rclone
fi
"""


def _mount(mount: Mount, storage: Storage | None = None) -> None:
    script, unit = f"{mount_units.SCRIPTS}/{mount.name}", f"/etc/systemd/system/{mount.service}.service"
    put(script, mount.script(), "755")
    put(unit, mount.unit())
    restart, watched = f"systemctl restart {mount.service}", [script, unit]
    if storage and storage.type == "object":
        restart = f"{layout.COMMAND} {PROTOCOL} renew-mount {storage.uuid}"
        watched.append(
            f"{bucket_settings.FOR_MOUNTS}/{storage.id}" if storage.read_only else f"{layout.RUNTIMES}/current/version"
        )
    start = f"systemctl enable --quiet {mount.service} && {restart}"
    mounted = f"grep -q ' {mount.path} ' /proc/self/mounts"
    on_change(
        mount.service,
        watched,
        f"{start} && {mount_units.AWAIT} {mount.name}",
        mounted,
        explain=f"{mounted} || echo {mount.path} is not mounted",
    )


@deploy("State volume")
def mount_state(settings: NodeSettings) -> None:
    put(mount_units.AWAIT, mount_units.AWAIT_SCRIPT, "755")
    if settings.options.state_server:
        installed(packages.NFS_CLIENT)
        _mount(mount_units.of_state(settings.options.state_server, settings.options.state_on_efs))
        why = (
            f"echo '{layout.STATE} does not answer. Check its NFS server, {settings.options.state_server}.' >&2; false"
        )
        unless(
            f"{mount_units.IF_IT_ANSWERS} stat --file-system {layout.STATE}",
            why,
            about=f"{layout.STATE} does not answer",
        )


def put_keys(path: Path, storage: Storage, values: dict[str, Any]) -> None:
    """Only `tpi storage rekey` replaces another server's key: whoever runs this update may still have the old one."""
    content = json.dumps(values, sort_keys=True)
    if storage.backing == storage_descriptor.S3 and "access_key_id" in values:
        has_a_key = f"grep --with-filename access_key_id {path} | grep -q {storage.uuid}"  # In its name, or in it.
        unless(has_a_key, writing(path, "600"), content, about=f"{path} has lost its key")
    else:
        put(path, content, "600")


@deploy("Keys of buckets")
def store_keys(settings: NodeSettings) -> None:
    """Apart from `configure`, whose script for a sleeping worker would bring back the keys of its time."""
    for storage in map(Storage.from_json, settings.cluster.mounts):
        if (keys := settings.options.storage_keys.get(storage.uuid)) is not None:
            put_keys(layout.STORAGE_KEYS / f"{storage.uuid}.json", storage, keys)


@deploy("Storage")
def configure(settings: NodeSettings) -> None:
    attached = [Storage.from_json(mount) for mount in settings.cluster.mounts]
    is_a_pod = settings.cluster.provider == "kubernetes"
    mounts = [mount_units.of_storage(storage, settings.node.name, is_a_pod) for storage in attached]
    kept = "".join(f" -e {name}" for name in (mount_units.STATE, *(mount.name for mount in mounts)))
    stale = f"$(ls {mount_units.SCRIPTS} 2>/dev/null | grep -vxF{kept})"
    unless(f'[ -z "{stale}" ]', mount_units.remove(stale), about="it mounts storage that is not attached")

    if any(
        storage.type == "shared" and storage.backing not in (storage_descriptor.VOLUME, storage_descriptor.CLAIM)
        for storage in attached
    ):
        installed(packages.NFS_CLIENT)
    _configure_buckets([storage for storage in attached if storage.type == "object"], settings)
    for mount, storage in zip(mounts, attached, strict=True):
        _mount(mount, storage)
    for storage in attached:  # A new one is root's alone, and can be reached only from a node.
        made = (
            storage.backing in (storage_descriptor.EFS, storage_descriptor.OPENZFS, storage_descriptor.CLAIM)
            and not storage.is_borrowed
        )
        if made and settings.is_login and not storage.read_only:
            share = f"chmod {storage_descriptor.ROOT_MODE} {storage.path} && chgrp {layout.USERS_GID} {storage.path}"
            unless(
                f'[ "$({mount_units.IF_IT_ANSWERS} stat -c %g {storage.path})" != 0 ]',
                share,
                about=f"users cannot write to {storage.path}",
            )


def _configure_buckets(attached: list[Storage], settings: NodeSettings) -> None:
    if attached:
        installed(packages.BUCKETS)
        unless(
            "[ -c /dev/fuse ]",
            "echo 'This node has no /dev/fuse, with which buckets are mounted.' >&2; false",
            about="it has no /dev/fuse",
        )
        is_shared = f'[ "$(stat -c %a:%g {layout.BUCKET_CACHE})" = 750:{layout.USERS_GID} ]'
        unless(
            is_shared,
            f"install -d -m 750 -g {layout.USERS_GID} {layout.BUCKET_CACHE}",
            about=f"{layout.BUCKET_CACHE} has another mode or group",
        )
    put(layout.BUCKETS, json.dumps([mount_units.bucket(storage) for storage in attached], indent=1) + "\n")
    watched = [layout.BUCKETS, accounts.WANTED, layout.RUNTIMES / "current/tpi/node/storage/bucket_settings.py"]
    on_change("buckets", watched, f"{layout.COMMAND} {PROTOCOL} buckets")  # The steward watches the keys.
    names = (f"offer TPI_BUCKET_{mount_units.variable_part(each.id)} {each.site['bucket']}\n" for each in attached)
    put(layout.VARIABLE_PARTS / "buckets", _VARIABLES + "".join(names))


@deploy("Keys of detached storage")
def forget_keys(settings: NodeSettings) -> None:
    if settings.is_login:
        kept = "".join(f" ! -name {mount['uuid']}.json" for mount in settings.cluster.mounts)
        find = f"find {layout.STORAGE_KEYS} -type f{kept}"
        unless(f'[ -z "$({find})" ]', f"{find} -delete", about="it has keys of storage that is not attached")
