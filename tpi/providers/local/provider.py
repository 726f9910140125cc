"""The `local` provider."""

from collections.abc import Callable
from pathlib import Path

from tpi.formats import storage_descriptor
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import StoredQuote
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.providers import node_image
from tpi.providers.backings import Backing
from tpi.providers.base import Diagnosis, Offer, Provider, diagnosis_of
from tpi.providers.discovery import Found, Label
from tpi.providers.local import discovery, hub
from tpi.providers.local.buckets import Server
from tpi.providers.local.machines import LocalCensus, LocalMachines, free_port
from tpi.providers.local.volumes import Volume
from tpi.providers.machines import Census, Machines
from tpi.providers.pricing import FREE, Price, Pricing
from tpi.spec import catalog, systems
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.spec.systems import System
from tpi.text import Say
from tpi.tools import containers, s3_server, system
from tpi.tools.containers import Engine
from tpi.workspace.stacks import Stack


class LocalPricing(Pricing):
    def worker_price(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None) -> float:
        return group.price_per_node_hour or 0

    def list_price(self, spec: StorageSpec) -> Price:
        return super().list_price(spec) if spec.s3 else Price(0, FREE)

    def caveats(self, spec: Spec, quote: StoredQuote | None = None) -> list[str]:
        if isinstance(spec, ClusterSpec):
            return ["Its nodes are containers on this machine, and any GPUs are placeholders."]
        return []

    def left_by_teardown(self, stack: Stack) -> list[str]:
        return ["nothing: its stopped containers and its volume only take room on this machine"]


class LocalProvider(Provider):
    name = "local"
    pricing = LocalPricing()
    default_image = systems.DEFAULT.image
    progress = {
        "tpi:local:Node": {"create": "Starting {}", "update": "Replacing {}", "delete": "Removing {}"},
        "tpi:local:StateVolume": {"delete": "Removing the homes and jobs of {}"},
    }

    def install(self, say: Say, engine: Callable[[], Path]) -> dict[str, str]:
        if containers.available() is None:
            system.install(system.PODMAN, say, containers.MISSING)
        runtime = Engine.default()
        runtime.check_supported()
        return {
            "containers": runtime.program,
            "image": node_image.ensure(runtime, say),
            "s3_server": str(s3_server.ensure(say)),
        }

    def diagnose(self) -> list[Diagnosis]:
        return [diagnosis_of(Engine.default, self.name, "Run `tpi setup`.")]

    def offers(self) -> list[Offer]:
        sizes = {name: InstanceType.parse(name).usual_size() for name in catalog.NAMES}
        return [Offer(name, "container", cpus, memory_mb >> 10) for name, (cpus, memory_mb) in sizes.items()]

    def stored_image(self, image: str) -> str:
        return "" if image == node_image.base_of("") else image

    def system_named(self, image: str) -> System | None:
        return systems.of_official_image(node_image.base_of(image))

    def new_site(self, location: Site) -> Site:
        engine = Engine.default()
        engine.check_supported()
        return {"engine": engine.program, "ssh_port": free_port(), "hub": hub.choose(engine)}

    def machines(self, uuid: str, site: Site) -> Machines:
        return LocalMachines(uuid, site)

    def census(self) -> Census:
        return LocalCensus()

    def describe_location(self, backing: str, site: Site) -> str:
        if backing in (storage_descriptor.VOLUME, storage_descriptor.SERVER):
            return "this machine"
        return super().describe_location(backing, site)

    def backing(self, storage: Storage) -> Backing:
        if storage.backing == storage_descriptor.VOLUME:
            return Volume(storage)
        if storage.backing == storage_descriptor.SERVER:
            return Server(storage)
        return super().backing(storage)

    def find(self, stack: str, spec: Spec) -> list[Label]:
        assert not isinstance(spec, NetworkSpec)
        return discovery.labels(stack, spec)

    def examine(self, stack: str, spec: Spec, uuid: str, cached: Descriptor | None = None) -> Found:
        assert not isinstance(spec, NetworkSpec)
        return discovery.examine(stack, spec, uuid)


PROVIDER = LocalProvider()
