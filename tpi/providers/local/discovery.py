"""Finding a `local` cluster or storage by its labels."""

import json
import re

from tpi.formats import layout, storage_descriptor
from tpi.formats.providers import Site
from tpi.providers.discovery import Found, Label
from tpi.providers.local import gateway, volumes
from tpi.providers.local.buckets import bucket_name
from tpi.providers.local.hub import PREFIX
from tpi.providers.local.machines import CLUSTER_LABEL, UUID_LABEL, LocalMachines, free_port
from tpi.spec.cluster import ClusterSpec
from tpi.spec.storage import StorageSpec
from tpi.tools import containers
from tpi.tools.containers import Engine, Inspected


def labels(stack: str, spec: ClusterSpec | StorageSpec) -> list[Label]:
    if not (program := containers.available()):
        return []
    engine = Engine(program)
    if isinstance(spec, ClusterSpec):
        kind, wanted, key = "volume", f"{CLUSTER_LABEL}={stack}", UUID_LABEL
    else:  # A shared volume has a container that never runs, and a bucket has a volume too.
        kind = "volume" if spec.backing == storage_descriptor.SERVER else "container"
        wanted = key = volumes.LABEL
    names = [name for name in engine.labelled(kind, wanted) if re.fullmatch(rf"tpi-[0-9a-f]{{8}}-{stack}", name)]
    details = json.loads(engine.call(kind, "inspect", *names)) if names else []
    return [Label(each.get("Config", each)["Labels"][key]) for each in details]


def examine(stack: str, spec: ClusterSpec | StorageSpec, uuid: str) -> Found:
    engine = Engine.default()
    if isinstance(spec, ClusterSpec):
        return _cluster(engine, spec.node_names(stack)[0], uuid)
    found = Found(uuid, {"engine": engine.program})
    details = [engine.inspect(name) for name in engine.labelled("container", f"{volumes.LABEL}={uuid}")]
    if spec.backing == storage_descriptor.SERVER:
        port = _port(details[0], gateway.HOSTS_PORT) if details else None
        found.site |= {"s3_port": port or free_port(), "bucket": bucket_name(stack), "region": "us-east-1"}
    elif hub := _hub(details[0]):
        found.site["hub"] = hub
    else:
        found.differences.append("type: it is a bucket, which is `object`.")
    return found


def _cluster(engine: Engine, login: str, uuid: str) -> Found:
    site: Site = {"engine": engine.program}
    machines = LocalMachines(uuid, site)
    found = Found(uuid, site.copy(), machines.running())
    if system := machines.system_in_use(login):
        found.image = system.image
    if found.running:  # Any node will do, since each has the state volume.
        node = machines.name(min(found.running))
        if hub := _hub(engine.inspect(node)):
            found.site["hub"] = hub
        found.add_descriptor(engine.get(node, layout.DESCRIPTOR))
    if login in found.running and (port := _port(engine.inspect(machines.name(login)), 22)):
        found.site["ssh_port"] = port
    return found


def _hub(container: Inspected) -> str | None:
    names = (mount.get("Name", "") for mount in container["Mounts"])
    return next((name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX)), None)


def _port(container: Inspected, inside: int) -> int | None:
    published = (container["HostConfig"]["PortBindings"] or {}).get(f"{inside}/tcp")
    return int(published[0]["HostPort"]) if published else None
