"""The `aws` provider."""

from collections.abc import Sequence
from pathlib import Path

from tpi import text
from tpi.errors import BadInput, InstanceTypeUnavailable, TpiError
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import FIRST_GROUP, Descriptor
from tpi.formats.providers import Site
from tpi.formats.pulumi import Resource
from tpi.formats.resource_types import ClusterInputs, NodeShape
from tpi.formats.storage_descriptor import Storage
from tpi.formats.unknowns import has_unknowns
from tpi.providers.aws import backings, discovery, leftovers, network, placement, price_list, terminated
from tpi.providers.aws.machines import AwsCensus, AwsMachines
from tpi.providers.aws.pricing import AwsPricing
from tpi.providers.aws.quote import bought, market_of
from tpi.providers.backings import Backing
from tpi.providers.base import Diagnosis, EditNotes, Offer, Provider, diagnosis_of
from tpi.providers.discovery import Found, Label
from tpi.providers.machines import Census, Machines
from tpi.remote import aws_api, aws_errors
from tpi.spec.cluster import ClusterSpec
from tpi.spec.groups import key_of
from tpi.spec.network import NetworkSpec
from tpi.spec.providers import aws as tables
from tpi.spec.providers import ec2
from tpi.spec.reading import Values, validate
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.spec.systems import UBUNTU_24, System
from tpi.tools import extras
from tpi.workspace.stacks import Stack

_BACKINGS: dict[str, type[Backing]] = {
    storage_descriptor.EFS: backings.Efs,
    storage_descriptor.OPENZFS: backings.OpenZfs,
    storage_descriptor.AWS_BUCKET: backings.Bucket,
}


class AwsProvider(Provider):
    name = "aws"
    pricing = AwsPricing()
    progress = {
        "tpi:aws:Placement": {"create": "Checking the type, zone, quota and image of {}"},
        "aws:ec2/instance:Instance": {
            "create": "Launching {}",
            "create-replacement": "Launching {}",
            "delete": "Terminating {}",
        },
        "aws:ec2/natGateway:NatGateway": {"create": "Making the NAT gateway, which takes about two minutes"},
        "aws:fsx/openZfsFileSystem:OpenZfsFileSystem": {
            "create": "Making the file system, which takes about ten minutes"
        },
        "tpi:aws:Node": {"create": "Waiting for {} to boot"},
    }
    catalog_note = f"AWS prices are estimates: {ec2.PRICED}. Any other EC2 type works by its own name."

    def require_installed(self) -> None:
        extras.require(self.name)

    def diagnose(self) -> list[Diagnosis]:
        return [diagnosis_of(self.require_installed, self.name, "Install tpi with its `aws` extra.")]

    def explain(self, error: str) -> str | None:
        return aws_errors.explain(error)

    def offers(self) -> list[Offer]:
        return [
            Offer(
                name, it.ec2_type, it.cpus, it.memory_gib, f"{it.efa} x EFA" if it.efa else None, it.price, ec2.PRICED
            )
            for name, it in ec2.CATALOG.items()
        ]

    def new_archive(self, spec: ClusterSpec) -> tuple[str, Values]:
        region, values = spec.table.regions[0], super().new_archive(spec)[1]
        return f"archive-{region}", values | {"aws": {"region": region}, "deletion_protection": True}

    def new_network(self, region: str, zones: Sequence[str] | None) -> Values:
        if not zones:
            wanted = aws_api.filters({"zone-type": "availability-zone", "state": "available"})
            zones = aws_api.Api({"region": region}).all(
                "describe_availability_zones", "AvailabilityZones[].ZoneName", Filters=wanted
            )
        return {"provider": self.name, "aws": {"region": region, "zones": sorted(zones)}}

    def usual_network(self, region: str) -> str:
        return validate(tables.AwsStorage, {"region": region}, "tpi network create").network_id

    def node_shapes(self, cluster: str, spec: ClusterSpec) -> dict[str, NodeShape]:
        shapes, workers = super().node_shapes(cluster, spec), spec.worker_groups(cluster)
        if spec.aws:
            by_group = {group.name: bought(group) for group in spec.node_groups()}
            for node, shape in shapes.items():
                table = by_group[workers[node]] if node in workers else None
                terms = [table.purchase, table.reservation, f"{table.disk_gb} GB"] if table else []
                shape["rented"] = ", ".join(filter(None, [spec.aws.zone, *terms]))
        return shapes

    def require_fit(self, spec: ClusterSpec, cpus: int, memory_mb: int) -> None:
        if offer := ec2.CATALOG.get(spec.instance_type):
            has_mb = int((offer.memory_gib << 10) * ec2.MEMORY_FOR_JOBS)
            if cpus > offer.cpus or memory_mb > has_mb:
                raise BadInput(
                    f"The job asks for more than {offer.ec2_type}'s {offer.cpus} cores and {has_mb >> 10} GiB."
                )

    def account(self, spec: Spec) -> str:
        return f"AWS account {aws_api.account(spec.table.regions[0])}"

    def system_named(self, image: str) -> System | None:
        return None if image else UBUNTU_24

    def preflight(self, choices: Sequence[ClusterSpec], new_network: NetworkSpec | None) -> None:
        for spec in choices:
            for group in (group for group in spec.groups_with_nodes() if price_list.needs_price(spec, group)):
                price_list.require_price(*price_list.quote(market_of(spec, group)), group.name)
        if not new_network:  # The update checks the rest before it rents anything.
            return
        for spec in choices:
            try:
                placement.choose(placement.request(spec, spec.table.location, new_network.table.zone_names))
                return
            except InstanceTypeUnavailable:
                if spec is choices[-1]:
                    raise

    def check_edit(self, old: ClusterInputs, new: ClusterInputs) -> None:
        before = old["location"]
        if before != new["location"] and not has_unknowns(new["location"]):
            raise TpiError(
                f"aws: '{old['cluster']}' is in network '{before['network']}' of {before['region']}, with its homes "
                "and jobs. To move, make another cluster."
            )
        if not has_unknowns(new["nodes"]):
            had = _reserving_groups(old)
            for reservation, group in _reserving_groups(new).items():
                if had.get(reservation, group) != group:
                    raise TpiError(
                        f"{key_of(group, 'aws.reservation')}: the nodes of '{had[reservation]}' hold the places of "
                        f"{reservation}, and would go only after the new ones have come. Take it from that group in "
                        f"one edit, and give it to '{group}' in the next."
                    )

    def check_resources(self, stack: str, old: Spec, new: Spec) -> None:
        if isinstance(old, NetworkSpec) and isinstance(new, NetworkSpec):
            network.check_edit(network.inputs(stack, old), network.inputs(stack, new))

    def takes_another_machine(self, old: NodeShape, new: NodeShape) -> bool:
        return old != new

    def describe_edit(self, stack: str, old: Spec, new: Spec) -> EditNotes:
        notes = EditNotes()
        if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec):
            if new.node_names(stack)[0] in self.replaced_nodes(stack, old, new):
                notes.effects.append("the login node gets a new host key, so people run `tpi cluster connect` again")
        elif isinstance(old, StorageSpec) and isinstance(new, StorageSpec) and old.aws and new.aws:
            for region in old.aws.replicate_to:
                if region not in new.aws.replicate_to:
                    notes.effects.append(f"the replica in {region} is deleted")
                    notes.at_risk.append(f"the copy of every object in {region}")
            if new.aws.version_days < old.aws.version_days:
                age = text.count(new.aws.version_days, "day")
                notes.at_risk.append(f"overwritten and deleted objects older than {age}")
            if old.aws.backups and not new.aws.backups:
                notes.at_risk.append("what is written from now on, which is no longer backed up")
        return notes

    def vanished_resources(self, stack: Stack, only_if_deleted_by: Path | None = None) -> list[str]:
        if only_if_deleted_by:
            return terminated.in_the_way(stack, only_if_deleted_by, self.node_shapes)
        return list(terminated.urns(stack).values())

    def machines(self, uuid: str, site: Site) -> Machines:
        return AwsMachines(uuid, site)

    def census(self) -> Census:
        return AwsCensus()

    def describe_location(self, backing: str, site: Site) -> str:
        if backing == storage_descriptor.AWS_BUCKET:
            return f"s3://{site['bucket']} in {site['region']}" if "bucket" in site else f"S3 in {site['region']}"
        if backing in (storage_descriptor.EFS, storage_descriptor.OPENZFS):
            service = "EFS" if backing == storage_descriptor.EFS else "FSx for OpenZFS"
            return f"{service} in {site.get('zone', site['region'])}"
        return super().describe_location(backing, site)

    def backing(self, storage: Storage) -> Backing:
        if storage.backing in _BACKINGS:
            return _BACKINGS[storage.backing](storage)
        return super().backing(storage)

    def find(self, stack: str, spec: Spec) -> list[Label]:
        return discovery.labels(stack, spec)

    def examine(self, stack: str, spec: Spec, uuid: str, cached: Descriptor | None = None) -> Found:
        return discovery.examine(stack, spec, uuid, cached)

    def unadopted(self, found: Found, adopted: list[Resource]) -> list[str]:
        return leftovers.unrecorded(found.imports, adopted)


PROVIDER = AwsProvider()


def _reserving_groups(inputs: ClusterInputs) -> dict[str, str]:
    """The group that has nodes in each reservation."""
    return {
        term: shape.get("group", FIRST_GROUP)
        for shape in inputs["nodes"].values()
        for term in shape.get("rented", "").split(", ")
        if term.startswith("cr-")
    }
