"""The client's cache of descriptors, through which job commands find clusters without Pulumi.

tpi's provider writes it during any `pulumi up` on this machine. When it misses, the backend is asked.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpi import paths, text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import write_if_changed
from tpi.formats.descriptor import Descriptor
from tpi.node.system import people
from tpi.spec import names
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.workspace.stacks import Stack


def _folder(workspace: Workspace | None) -> Path:
    """Clusters from other Pulumi programs belong to no workspace, and are seen from all."""
    return (workspace.state_folder() if workspace else paths.home()) / "clusters"


def _files(uuid: str) -> list[Path]:
    return [*paths.home().glob(f"workspaces/*/clusters/{uuid}.json"), *_folder(None).glob(f"{uuid}.json")]


def _load(files: Iterable[Path]) -> list[Descriptor]:
    clusters = []
    for path in files:
        with contextlib.suppress(FileNotFoundError, ValueError):
            clusters.append(Descriptor.from_json(json.loads(path.read_bytes())))
    return sorted(clusters, key=lambda cluster: cluster.id)


def save(cluster: Descriptor, workspace: Workspace | None) -> None:
    write_if_changed(_folder(workspace) / f"{cluster.uuid}.json", json.dumps(cluster.to_json()))
    if cluster.archive and not cluster.is_connected:
        write_if_changed(_archives(workspace) / f"{cluster.archive['uuid']}.json", json.dumps(cluster.archive))


def _archives(workspace: Workspace | None) -> Path:
    return _folder(workspace).with_name("archives")


def archives(workspace: Workspace) -> list[dict[str, Any]]:
    """The buckets that clusters have archived to, which outlive them."""
    files = {path.name: path for each in (None, workspace) for path in _archives(each).glob("[!.]*.json")}
    return [json.loads(files[name].read_bytes()) for name in sorted(files)]


def forget_archive(uuid: str) -> None:
    for path in (*paths.home().glob(f"workspaces/*/archives/{uuid}.json"), _archives(None) / f"{uuid}.json"):
        path.unlink(missing_ok=True)


def _find_archives(workspace: Workspace, found: "dict[str, Stack]") -> None:
    """Those of clusters that had gone before this person ever saw them: tpi's own, and any that a stack file names."""
    files = (workspace.stack_file(name).read_bytes() for name in workspace.stack_ids())
    named = {name.decode() for file in files for name in re.findall(rb"""\barchive["']?:\s*["']?([\w-]+)""", file)}
    buckets = [storage for stack in found.values() if (storage := stack.storage()) and storage.type == "object"]
    for bucket in buckets:
        if bucket.id in named or bucket.id in ("archive", f"archive-{bucket.site['region']}"):
            write_if_changed(_archives(workspace) / f"{bucket.uuid}.json", json.dumps(bucket.as_mount(False)))
    for path in _archives(workspace).glob("[!.]*.json"):
        if path.stem not in [bucket.uuid for bucket in buckets]:
            path.unlink(missing_ok=True)


def forget(uuid: str) -> None:
    for path in _files(uuid):
        path.unlink(missing_ok=True)


def replace(workspace: Workspace, clusters: list[Descriptor]) -> None:
    """Make these the workspace's clusters."""
    for path in _folder(workspace).glob("*.json"):
        if path.stem not in {cluster.uuid for cluster in clusters}:
            path.unlink(missing_ok=True)
    for cluster in clusters:
        save(cluster, workspace)


def cached(workspace: Workspace) -> list[Descriptor]:
    own = _load(_folder(workspace).glob("*.json"))
    return own + [other for other in _load(_folder(None).glob("*.json")) if other.uuid not in {c.uuid for c in own}]


def connected() -> list[Descriptor]:
    """Those from `tpi cluster connect`, which describe themselves."""
    return [cluster for cluster in _load(_folder(None).glob("*.json")) if cluster.is_connected]


def only_connected(name: str, kind: str) -> str | None:
    """Why this person cannot change a cluster, or its storage, that they use but whose stack they lack."""
    for cluster in connected():
        if name in ([cluster.id] if kind == "cluster" else [m["id"] for m in cluster.mounts if kind == "storage"]):
            admins = text.some(people.admins(cluster.admins, cluster.users))
            return (
                f"You have only connected to '{cluster.id}'. Only an operator can do this, with its workspace, "
                f"its state and an admin's key: ask {admins}."
            )
    return None


def _require_state(workspace: Workspace) -> None:
    """Someone who may not read the backend cannot tell whether a cluster is up."""
    from tpi.workspace import stacks

    try:
        stacks.read(workspace)
    except TpiError as error:
        raise TpiError(
            f"You cannot read the state of {workspace.root}, which says where its clusters are. {error}\n"
            "An operator can give you access, or a line for `tpi cluster connect`, which needs none."
        ) from None


def refreshed(workspace: Workspace) -> list[Descriptor]:
    from tpi.clusters.connect import fetch
    from tpi.workspace import stacks

    for cluster in connected():
        with contextlib.suppress(TpiError):
            if (latest := fetch(cluster)).uuid == cluster.uuid:
                save(latest, None)
    with contextlib.suppress(TpiError):  # Job commands go on without Pulumi or the backend's credentials.
        deployed = stacks.read(workspace)
        replace(workspace, [found for stack in deployed.values() if (found := stack.descriptor())])
        _find_archives(workspace, deployed)
    return cached(workspace)


def all_clusters() -> list[Descriptor]:
    workspace = Workspace.current()
    return cached(workspace) or refreshed(workspace)


def by_uuid(uuid: str) -> Descriptor | None:
    return next(iter(_load(_files(uuid))), None)


def by_id(cluster_id: str) -> Descriptor:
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
    """The one named, else TPI_CLUSTER_ID's, else the only one."""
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
        choices = "".join(f"\n  {c.id}  ({len(c.workers)} x {c.instance_type})" for c in clusters)
        raise BadInput(f"Name a cluster, or set TPI_CLUSTER_ID. There are:{choices}")
    return clusters[0]


def with_node(name: str) -> tuple[Descriptor, str]:
    """The cluster that has this node, and the node. A cluster's id stands for its login node."""
    workspace = Workspace.current()
    for source in (cached, refreshed):
        clusters = source(workspace)
        for cluster in clusters:
            if name == cluster.id or name in (node.name for node in cluster.nodes):
                return cluster, cluster.login.name if name == cluster.id else name
            if name == names.jumphost(cluster.id) and len(cluster.nodes) > 1:  # A worker may be the login node.
                return cluster, cluster.login.name
    if {name, names.cluster_of(name)} & (set(workspace.cluster_ids()) - {cluster.id for cluster in clusters}):
        _require_state(workspace)
        raise NotFound(f"The cluster of '{name}' is not up. See `tpi cluster list`.")
    hint = text.suggest(name, (node.name for cluster in clusters for node in cluster.nodes))
    raise NotFound(f"There is no node or cluster '{name}'.{hint or ' See `tpi cluster list`.'}")
