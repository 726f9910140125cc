"""The client's cache of descriptors, through which job commands find clusters without Pulumi.

tpi's provider writes it during any `pulumi up` on this machine. When it misses, the backend is asked.
Every job command imports this module, so it must stay quick to load.
"""

import json
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tpi import paths, text
from tpi.clusters import remote_descriptor
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import write_if_changed
from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Mount
from tpi.node.system import people
from tpi.spec import names
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.workspace.stacks import Stack

log = logging.getLogger(__name__)


def _read_stacks(workspace: Workspace) -> "dict[str, Stack]":
    # This takes pydantic and a YAML parser, which a job command needs only when the cache misses.
    from tpi.workspace import stacks

    return stacks.read(workspace)


def _folder(workspace: Workspace | None) -> Path:
    """Clusters from other Pulumi programs belong to no workspace, and are seen from all."""
    return (workspace.state_folder() if workspace else paths.home()) / "clusters"


def _files(uuid: str) -> list[Path]:
    return [*paths.home().glob(f"workspaces/*/clusters/{uuid}.json"), *_folder(None).glob(f"{uuid}.json")]


def _load(files: Iterable[Path]) -> list[Descriptor]:
    clusters = []
    for path in files:
        try:
            cluster = Descriptor.read_if_present(path)
        except parsing.Damaged as error:  # That is a miss, and the next refresh writes it again.
            log.warning("%s", error)
            continue
        if cluster:
            clusters.append(cluster)
    return sorted(clusters, key=lambda cluster: cluster.id)


def save(cluster: Descriptor, workspace: Workspace | None) -> None:
    """Remember a cluster, and its archive."""
    write_if_changed(_folder(workspace) / f"{cluster.uuid}.json", json.dumps(cluster.to_json()))
    if cluster.archive and not cluster.is_connected:
        write_if_changed(_archives_folder(workspace) / f"{cluster.archive['uuid']}.json", json.dumps(cluster.archive))


def _archives_folder(workspace: Workspace | None) -> Path:
    return _folder(workspace).with_name("archives")


def archives(workspace: Workspace) -> list[Mount]:
    """The buckets that clusters have archived to, which outlive them."""
    files = {path.name: path for each in (None, workspace) for path in _archives_folder(each).glob("[!.]*.json")}
    buckets = []
    for name in sorted(files):
        try:
            bucket = parsing.read(Mount, files[name])
        except parsing.Damaged as error:
            log.warning("%s", error)
            continue
        if bucket:
            buckets.append(bucket)
    return buckets


def forget_archive(uuid: str) -> None:
    for path in (*paths.home().glob(f"workspaces/*/archives/{uuid}.json"), _archives_folder(None) / f"{uuid}.json"):
        path.unlink(missing_ok=True)


def _find_archives(workspace: Workspace, found: "dict[str, Stack]") -> None:
    """Remember the archives of clusters that had gone before this person ever saw them, and forget those that went.

    An archive is a bucket that has one of tpi's own names for it, or that a stack file names as one.
    """
    files = (workspace.stack_file(name).read_bytes() for name in workspace.stack_ids())
    named = {name.decode() for file in files for name in re.findall(rb"""\barchive["']?:\s*["']?([\w-]+)""", file)}
    buckets = [storage for stack in found.values() if (storage := stack.storage()) and storage.type == "object"]
    for bucket in buckets:
        if bucket.id in named or bucket.id in ("archive", f"archive-{bucket.site['region']}"):
            write_if_changed(_archives_folder(workspace) / f"{bucket.uuid}.json", json.dumps(bucket.as_mount(False)))
    for path in _archives_folder(workspace).glob("[!.]*.json"):
        if path.stem not in [bucket.uuid for bucket in buckets]:
            path.unlink(missing_ok=True)


def forget(uuid: str) -> None:
    """Forget a cluster, in every workspace."""
    for path in _files(uuid):
        path.unlink(missing_ok=True)


def replace(workspace: Workspace, deployed: "dict[str, Stack]") -> dict[str, Descriptor]:
    """Make the workspace's clusters those that its stacks have, and give them by id.

    One whose state is damaged stays as it was last seen, so that its jobs can still be reached.
    """
    clusters = {}
    for name, stack in deployed.items():
        try:
            cluster = stack.descriptor()
        except parsing.Damaged as error:
            log.warning("%s", error)
            cluster = next((each for each in _load(_folder(workspace).glob("*.json")) if each.id == name), None)
        if cluster:
            clusters[name] = cluster
    for path in _folder(workspace).glob("*.json"):
        if path.stem not in {cluster.uuid for cluster in clusters.values()}:
            path.unlink(missing_ok=True)
    for cluster in clusters.values():
        save(cluster, workspace)
    return clusters


def cached(workspace: Workspace) -> list[Descriptor]:
    """The workspace's clusters and those that belong to none, as they were last seen."""
    own = _load(_folder(workspace).glob("*.json"))
    return own + [other for other in _load(_folder(None).glob("*.json")) if other.uuid not in {c.uuid for c in own}]


def connected() -> list[Descriptor]:
    """The clusters from `tpi cluster connect`, which describe themselves."""
    return [cluster for cluster in _load(_folder(None).glob("*.json")) if cluster.is_connected]


def explain_only_connected(name: str, kind: str) -> str | None:
    """Why this person cannot change a cluster, or its storage, that they use but whose stack they lack."""
    for cluster in connected():
        used = {("cluster", cluster.id), *(("storage", mount["id"]) for mount in cluster.mounts)}
        if (kind, name) in used:
            admins = text.some(people.admins(cluster.admins, cluster.users))
            return (
                f"You have only connected to '{cluster.id}'. Only an operator can do this, with its workspace, "
                f"its state and an admin's key: ask {admins}."
            )
    return None


def _require_state(workspace: Workspace) -> None:
    """Raise if this person may not read the backend, and so cannot tell whether a cluster is up."""
    try:
        _read_stacks(workspace)
    except TpiError as error:
        raise TpiError(
            f"You cannot read the state of {workspace.root}, which says where its clusters are. {error}\n"
            "An operator can give you access, or a line for `tpi cluster connect`, which needs none."
        ) from None


def refreshed(workspace: Workspace) -> list[Descriptor]:
    """Bring the cache up to date as far as this person can, and give what it then has."""
    for cluster in connected():
        try:
            latest = remote_descriptor.fetch(cluster)
        except TpiError as error:
            log.info("Cannot refresh '%s': %s", cluster.id, error)
            continue
        if latest.uuid == cluster.uuid:
            save(latest, None)
    try:
        deployed = _read_stacks(workspace)
        replace(workspace, deployed)
        _find_archives(workspace, deployed)
    except TpiError as error:  # Job commands go on without Pulumi or the backend's credentials.
        log.info("Cannot refresh the clusters of %s: %s", workspace.root, error)
    return cached(workspace)


def all_clusters() -> list[Descriptor]:
    """The current workspace's clusters. The backend is asked only if none is cached."""
    workspace = Workspace.current()
    return cached(workspace) or refreshed(workspace)


def by_uuid(uuid: str) -> Descriptor | None:
    """A cached cluster, of any workspace."""
    return next(iter(_load(_files(uuid))), None)


def by_id(cluster_id: str) -> Descriptor:
    """A cluster of the current workspace. Raises NotFound unless it is up."""
    workspace = Workspace.current()
    for source in (cached, refreshed):
        clusters = source(workspace)
        if matches := [cluster for cluster in clusters if cluster.id == cluster_id]:
            return matches[0]
    if cluster_id in workspace.cluster_ids():
        _require_state(workspace)
        raise NotFound(f"Cluster '{cluster_id}' is not up. See `tpi cluster info {cluster_id}`.")
    hint = text.suggest(cluster_id, (cluster.id for cluster in clusters)) or " See `tpi cluster list`."
    raise NotFound(f"There is no cluster '{cluster_id}' in {workspace.root}.{hint}")


def choose(cluster_id: str | None) -> Descriptor:
    """The cluster that is named, else TPI_CLUSTER_ID's, else the only one."""
    if cluster_id := cluster_id or os.environ.get("TPI_CLUSTER_ID"):
        return by_id(cluster_id)
    workspace = Workspace.current()
    clusters = cached(workspace)
    if len(clusters) != 1:
        clusters = refreshed(workspace)
    if not clusters:
        if workspace.cluster_ids():
            _require_state(workspace)
        raise NotFound(
            f"There is no cluster in {workspace.root}. Make one with `tpi cluster create 1xH100`, "
            "or join one with `tpi cluster connect`."
        )
    if len(clusters) > 1:
        choices = "".join(f"\n  {c.id}  ({c.shape})" for c in clusters)
        raise BadInput(f"Name a cluster, or set TPI_CLUSTER_ID. There are:{choices}")
    return clusters[0]


def with_node(name: str) -> tuple[Descriptor, str]:
    """The cluster that has this node, and the node. A cluster's id stands for its login node."""
    workspace = Workspace.current()
    for source in (cached, refreshed):
        clusters = source(workspace)
        for cluster in clusters:
            if name == cluster.id:
                return cluster, cluster.login.name
            if cluster.find_node(name):
                return cluster, name
            if name == names.jumphost(cluster.id) and len(cluster.nodes) > 1:  # A worker may be the login node.
                return cluster, cluster.login.name
    if {name, names.cluster_of(name)} & (set(workspace.cluster_ids()) - {cluster.id for cluster in clusters}):
        _require_state(workspace)
        raise NotFound(f"The cluster of '{name}' is not up. See `tpi cluster list`.")
    hint = text.suggest(name, (node.name for cluster in clusters for node in cluster.nodes))
    raise NotFound(f"There is no node or cluster '{name}'.{hint or ' See `tpi cluster list`.'}")
