"""The `kubernetes` provider."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import FIRST_GROUP, Descriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import ClusterIdentity, ClusterInputs, MountedClaim, NodeShape, Software, StateVolume
from tpi.formats.storage_descriptor import Mount, Storage, place_of
from tpi.providers.backings import Backing
from tpi.providers.base import Diagnosis, EditNotes, Provider, diagnosis_of
from tpi.providers.discovery import Found, Label
from tpi.providers.kubernetes import access, claims, discovery, naming
from tpi.providers.kubernetes.image import system_named
from tpi.providers.kubernetes.machines import KubernetesCensus, KubernetesMachines
from tpi.providers.kubernetes.pods import keys_of, of_every_group
from tpi.providers.machines import Census, Machines
from tpi.providers.pricing import Pricing
from tpi.remote import kubectl
from tpi.remote.kubectl import Kubectl
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import Values
from tpi.spec.stack_file import Spec
from tpi.spec.systems import System
from tpi.text import Say
from tpi.tools import extras, kubernetes_plugin
from tpi.workspace.stacks import Stack


class KubernetesPricing(Pricing):
    def left_by_teardown(self, stack: Stack) -> list[str]:
        return ["the claim of its state volume"]


class KubernetesProvider(Provider):
    name = "kubernetes"
    pricing = KubernetesPricing()
    progress = {
        "tpi:kubernetes:Node": {"create": "Starting {}", "update": "Replacing the pod of {}", "delete": "Removing {}"},
        "tpi:kubernetes:Door": {"create": "Waiting for the address of {}"},
    }
    refuses_taken_names = True

    def install(self, say: Say, engine: Callable[[], Path]) -> dict[str, str]:
        return {
            "kubectl": shutil.which("kubectl") or kubectl.MISSING,
            "kubernetes_plugin": kubernetes_plugin.ensure(engine(), say),
        }

    def require_installed(self) -> None:
        extras.require(self.name)

    def diagnose(self) -> list[Diagnosis]:
        return [diagnosis_of(self.require_installed, self.name, "Install tpi with its `kubernetes` extra.")]

    def complete_cluster(self, values: Values) -> Values:
        return values | {"kubernetes": _in_a_namespace(values.get("kubernetes", {}))}

    def complete_storage(self, values: Values, cluster_defaults: Callable[[], Values]) -> Values:
        """A new volume goes where the workspace's new clusters do."""
        if str(values["type"]).lower() != "shared":
            return values
        given = values.get("kubernetes", {})
        inherited = {"context", "namespace"} if "claim" in given else {"context", "namespace", "storage_class"}
        usual = {key: value for key, value in cluster_defaults().get("kubernetes", {}).items() if key in inherited}
        return values | {"kubernetes": _in_a_namespace(usual | given)}

    def require_archive_possible(self, name: str) -> None:
        raise TpiError(
            "A cluster that is torn down needs a bucket for its jobs, and Kubernetes has none to offer. "
            f"Make one on your S3 server: `tpi storage create --name {name} --endpoint URL`."
        )

    def node_shapes(self, cluster: str, spec: ClusterSpec) -> dict[str, NodeShape]:
        shapes = super().node_shapes(cluster, spec)
        for group in spec.node_groups() if spec.kubernetes else ():
            cpus, memory_mb = keys_of(group).worker_size(group.instance_type)
            for node in spec.workers(cluster, group.name):
                shapes[node]["size"] = f"{cpus:g} cores, {memory_mb} MiB"
                if group.name != FIRST_GROUP:  # As `software`, an edit of these would drain every other group too.
                    shapes[node]["pod"] = keys_of(group).of_workers()
        return shapes

    def software(self, spec: ClusterSpec, volumes: list[MountedClaim]) -> Software:
        pod = spec.kubernetes.of_pods() if spec.kubernetes else {}
        return super().software(spec, volumes) | {"pod": pod, "claims": volumes}

    def software_of(self, node: NodeShape, software: Software) -> Software:
        return software | {"pod": of_every_group(software["pod"])} if "pod" in node else software

    def system_named(self, image: str) -> System | None:
        return system_named(image)

    def built_in_volumes(self, mounts: Iterable[Mount]) -> list[MountedClaim]:
        return [
            {"uuid": mount["uuid"], "claim": mount["site"]["claim"], "read_only": mount["read_only"]}
            for mount in sorted(mounts, key=lambda mount: mount["id"])
            if mount["backing"] == storage_descriptor.CLAIM
        ]

    def mountable(self, software: Software, mounts: list[Mount]) -> list[Mount]:
        """Those for which the pod has the claim, or the FUSE device."""

        def is_mountable(mount: Mount) -> bool:
            if mount["type"] == "shared":
                return self.built_in_volumes([mount])[0] in (software["claims"] or [])
            return "fuse_resource" in software["pod"]

        return list(filter(is_mountable, mounts))

    def state_volume(self, spec: ClusterSpec) -> StateVolume:
        assert spec.kubernetes
        return {"storage_class": spec.kubernetes.storage_class or "", "size_gb": spec.kubernetes.state_gb}

    def require_fit(self, spec: ClusterSpec, cpus: int, memory_mb: int) -> None:
        assert spec.kubernetes
        has_cpus, has_mb = spec.kubernetes.size_for_jobs(spec.instance_type)
        if cpus > has_cpus or memory_mb > has_mb:
            raise BadInput(
                f"The job asks for more than a pod's {has_cpus} cores and {has_mb >> 10} GiB. "
                "Raise `kubernetes.cpus` or `memory` in tpi.yaml."
            )

    def new_site(self, location: Site) -> Site:
        access.require(Kubectl(location), access.FOR_CLUSTERS)
        return location

    def check_edit(self, old: ClusterInputs, new: ClusterInputs) -> None:
        cluster, before, after = old["cluster"], old["state_volume"], new["state_volume"]
        if old["location"] != new["location"]:
            raise TpiError(
                f"kubernetes: '{cluster}' is in {place_of(old['location'])}, with its homes and jobs. "
                "To move, make another cluster. If you have renamed the context, keep one of the old name too."
            )
        name = naming.state(cluster)
        if after["size_gb"] < before["size_gb"] and claims.is_larger(old["location"], name, after["size_gb"]):
            raise TpiError(f"kubernetes.state_gb: '{cluster}' has {before['size_gb']} GB, and a claim only grows.")
        if before["storage_class"] != after["storage_class"] and claims.may_hold_data(old["location"], name):
            raise TpiError(f"kubernetes.storage_class: changing it would delete the homes and jobs of '{cluster}'.")

    def replaced_nodes(self, cluster: str, old: ClusterSpec, new: ClusterSpec) -> list[str]:
        replaced = super().replaced_nodes(cluster, old, new)
        changed = {*replaced, *self.outdated_nodes(cluster, old, new)}
        return [node for node in old.node_names(cluster) if node in changed]

    def takes_another_machine(self, old: NodeShape, new: NodeShape) -> bool:
        return old != new

    def describe_edit(self, stack: str, old: Spec, new: Spec) -> EditNotes:
        if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec) and old.attachments() != new.attachments():
            return EditNotes(
                ["if a shared volume comes or goes, idle pods and the login node's are replaced, and busy ones later"]
            )
        return EditNotes()

    def prepare_edit(self, state: ClusterIdentity, inputs: ClusterInputs) -> None:
        claims.prepare(state["site"], naming.state(state["cluster"]), state["state_volume"], inputs["state_volume"])

    def machines(self, uuid: str, site: Site) -> Machines:
        return KubernetesMachines(uuid, site)

    def census(self) -> Census:
        return KubernetesCensus()

    def describe_location(self, backing: str, site: Site) -> str:
        if backing == storage_descriptor.CLAIM:
            return f"the claim {site['claim']} in {storage_descriptor.place_of(site)}"
        return super().describe_location(backing, site)

    def backing(self, storage: Storage) -> Backing:
        return claims.Claim(storage) if storage.backing == storage_descriptor.CLAIM else super().backing(storage)

    def find(self, stack: str, spec: Spec) -> list[Label]:
        assert not isinstance(spec, NetworkSpec)
        return discovery.labels(stack, spec)

    def examine(self, stack: str, spec: Spec, uuid: str, cached: Descriptor | None = None) -> Found:
        assert not isinstance(spec, NetworkSpec)
        return discovery.examine(stack, spec, uuid)


def _in_a_namespace(table: Values) -> Values:
    """The file names its place, so that nobody's current context matters later."""
    return (
        table
        if {"context", "namespace"} <= table.keys()
        else kubectl.context_and_namespace(table.get("context")) | table
    )


PROVIDER = KubernetesProvider()
