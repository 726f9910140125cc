"""The keys of the `aws` provider. docs/aws.md describes each."""

import ipaddress
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tpi.errors import BadInput
from tpi.formats import storage_descriptor
from tpi.formats.providers import Site
from tpi.spec.addresses import REGION, Cidr, Region
from tpi.spec.cluster_keys import ClusterKeys
from tpi.spec.providers import ec2
from tpi.spec.providers.base import ClusterTable, GroupTable, NetworkTable, StorageTable, Table
from tpi.spec.reading import Model
from tpi.spec.storage_keys import StorageKeys
from tpi.spec.values import Count, Gibibytes, Text, listed, lowered, matching

OPENZFS_THROUGHPUTS = (160, 320, 640, 1280, 2560, 3840, 5120, 7680, 10240)
OPENZFS_SIZES = range(64, 524_288 + 1)

Zone = Annotated[Text, matching(REGION + "[a-h]", "an availability zone such as us-east-1a")]


def usual_network(region: str) -> str:
    """The id of the network stack that is used unless a file names another."""
    return f"aws-{region}"


def _id(prefix: str) -> AfterValidator:
    return matching(rf"{prefix}-[0-9a-f]{{8,17}}", f"an id such as {prefix}-0123456789abcdef0")


def _tag_key(key: str) -> str:
    if key.lower().startswith(("aws:", "tpi:")) or key == "Name":
        raise ValueError("AWS or tpi sets this tag.")
    if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key):
        raise ValueError("a tag's key has up to 128 letters, digits, spaces and _ . : / = + @ -")
    return key


def _tag_value(value: str) -> str:
    if not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):  # What IAM, S3 and EFS take.
        raise ValueError("a tag's value has up to 256 letters, digits, spaces and _ . : / = + @ -")
    return value


Tags = dict[Annotated[str, AfterValidator(_tag_key)], Annotated[Text, AfterValidator(_tag_value)]]


class _InRegion(Table):
    region: Region
    tags: Tags = Field({}, max_length=40)

    @property
    def regions(self) -> list[str]:
        return [self.region]

    def _require_here(self, key: str, *zones: str | None) -> None:
        if other := next((zone for zone in zones if zone and zone[:-1] != self.region), None):
            raise ValueError(f"{key}: {other} is not in {self.region}.")


class _InNetwork(_InRegion):
    network: Text | None = None
    zone: Zone | None = None

    @model_validator(mode="after")
    def _zone_is_here(self) -> "_InNetwork":
        self._require_here("zone", self.zone)
        return self

    @property
    def network_id(self) -> str:
        return self.network or usual_network(self.region)

    @property
    def network_stack(self) -> str | None:
        return self.network_id

    @property
    def makes_its_network(self) -> bool:
        return not self.network

    @property
    def likely_zones(self) -> list[str]:
        return sorted({self.zone or f"{self.region}a", *(self.region + letter for letter in "abc")})

    def require_within(self, network: str, region: str, zones: Collection[str]) -> None:
        if region != self.region:
            raise BadInput(f"aws.network: '{network}' is in {region}, not {self.region}.")
        if self.zone and self.zone not in zones:
            raise BadInput(f"aws.zone: network '{network}' has no subnets in {self.zone}. Add it to its stack file.")


class AwsGroup(GroupTable):
    """How a group's workers are bought."""

    purchase: Annotated[
        Literal["on-demand", "spot", "spot-once", "reservation", "capacity-block"], BeforeValidator(lowered)
    ] = "on-demand"
    reservation: Annotated[Text, _id("cr")] | None = None
    disk_gb: Gibibytes = Field(200, ge=100, le=16_384)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._require_reservation()
        return self

    def _require_reservation(self) -> None:
        if bool(self.reservation) != (self.purchase in ("reservation", "capacity-block")):
            raise ValueError("`reservation: cr-…` and a `purchase` of reservation or capacity-block go together.")

    @property
    def is_spot(self) -> bool:
        return self.purchase.startswith("spot")

    @property
    def is_prepaid(self) -> bool:
        return self.purchase == "capacity-block"

    @property
    def unstoppable(self) -> str | None:
        if self.purchase == "spot-once":
            return "EC2 cannot stop one-time spot instances, as it can those of `purchase: spot`"
        return None

    @property
    def saves_nothing(self) -> str | None:
        if self.reservation:
            return f"Stopping its workers saves nothing: {self.reservation} is charged whether it is used or not."
        return None


class AwsCluster(AwsGroup, _InNetwork, ClusterTable):
    PROVIDER = "aws"
    GROUP = AwsGroup
    EXAMPLE = "`aws: {region: us-east-1, ssh_from: [YOUR_ADDRESS]}`, or --region and --ssh-from"

    ssh_from: Annotated[list[Cidr], BeforeValidator(listed)] = Field([], max_length=50)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.ssh_from:
            raise ValueError(
                "ssh_from: list the addresses that may reach SSH, such as 203.0.113.7, or pass --ssh-from. "
                "0.0.0.0/0 is everyone."
            )
        self._require_reservation()
        return self

    @classmethod
    def check_instance_type(cls, name: str) -> str:
        return ec2.check_name(name)

    def check(self, keys: ClusterKeys) -> None:
        if keys.driver:
            raise ValueError("driver: on `aws` it comes with the image, as does what depends on it. Set `image`.")
        if keys.image and not re.fullmatch(r"ami-[0-9a-f]{8,17}", keys.image):
            raise ValueError("image: on `aws`, expected an id such as ami-0123456789abcdef0.")

    def check_groups(self, tables: Mapping[str, GroupTable]) -> None:
        taken = {self.reservation}
        for name, table in tables.items():
            if isinstance(table, AwsGroup) and table.reservation:
                if table.reservation in taken:
                    raise ValueError(
                        f"groups.{name}.aws.reservation: another group has {table.reservation}. Put its nodes in one."
                    )
                taken.add(table.reservation)

    def machine_type(self, instance_type: str) -> str:
        return ec2.type_of(instance_type)

    def type_names(self, instance_type: str) -> list[str]:
        shapes = [shape for shape, offer in ec2.CATALOG.items() if offer.ec2_type == instance_type]
        return [instance_type, ec2.type_of(instance_type), *shapes]

    @property
    def location(self) -> Site:
        return {"network": self.network_id, "region": self.region}

    @property
    def ssh_sources(self) -> list[str]:
        return self.ssh_from


class AwsClusterDefaults(AwsCluster):
    # In tpi.yaml, where the command may yet add what is missing.

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        return self


class AwsStorage(_InNetwork, StorageTable):
    KEY = "aws"

    filesystem: Annotated[Literal["efs", "openzfs"], BeforeValidator(lowered)] = "efs"
    throughput: Count = 160
    backups: bool = False
    replicate_to: Annotated[list[Region], BeforeValidator(listed)] = []
    version_days: Count = Field(30, ge=1)

    @property
    def regions(self) -> list[str]:
        return [self.region, *self.replicate_to]

    @classmethod
    def check_presence(cls, keys: StorageKeys, given: list[str]) -> None:
        if (cls.KEY in given) != (keys.provider == "aws"):
            raise ValueError("`provider: aws` and `aws: {region: us-east-1}` (--region) go together.")

    def backing(self, keys: StorageKeys) -> str:
        return storage_descriptor.AWS_BUCKET if keys.type == "object" else self.filesystem

    def location(self, keys: StorageKeys, storage: str) -> Site:
        site = Site(region=self.region)
        if keys.type == "shared":
            site["network"] = self.network_id
        if self.zone:
            site["zone"] = self.zone
        if keys.s3:
            site |= {"bucket": keys.s3.bucket or storage, "existing": True}
        return site

    def check(self, keys: StorageKeys) -> None:
        kind = self.filesystem if keys.type == "shared" else "object"
        used = {
            "efs": {"network", "filesystem", "backups"},
            "openzfs": {"network", "filesystem", "backups", "zone", "throughput"},
            "object": {"replicate_to", "version_days"},
        }[kind]
        if unused := self.model_fields_set - used - {"region", "tags"}:
            raise ValueError(f"aws.{min(unused)}: {'a bucket' if kind == 'object' else kind} has no such setting.")
        if len({self.region, *self.replicate_to}) <= len(self.replicate_to):
            raise ValueError("aws.replicate_to: list each other region once.")
        if kind == "openzfs" and not self.zone:
            raise ValueError("aws.zone: FSx for OpenZFS is in one zone. Name that of the clusters that will use it.")
        if kind == "openzfs" and keys.size_gb not in OPENZFS_SIZES:
            raise ValueError(f"size_gb: FSx for OpenZFS takes {OPENZFS_SIZES[0]} to {OPENZFS_SIZES[-1]:,}.")
        if self.throughput not in OPENZFS_THROUGHPUTS:
            raise ValueError(f"aws.throughput: FSx takes {', '.join(map(str, OPENZFS_THROUGHPUTS))} (MB/s).")
        if keys.s3 and (not keys.s3.existing or keys.s3.model_fields_set - {"bucket", "existing"}):
            raise ValueError("s3: on `aws`, this names a bucket that exists: `s3: {bucket: NAME, existing: true}`.")
        if keys.s3 and self.model_fields_set - {"region"}:
            raise ValueError("aws: tpi changes no setting of an existing bucket, so give only its `region`.")


class Subnets(Model):
    public: Annotated[Text, _id("subnet")]
    private: Annotated[Text, _id("subnet")]


class AwsNetwork(_InRegion, NetworkTable):
    zones: Annotated[list[Zone], BeforeValidator(listed)] = []
    cidr: Cidr = "10.64.0.0/16"
    vpc: Annotated[Text, _id("vpc")] | None = None
    subnets: dict[Zone, Subnets] = {}

    @model_validator(mode="after")
    def _consistent(self) -> "AwsNetwork":
        self._require_here("zones" if self.zones else "subnets", *self.zones, *self.subnets)
        if self.vpc or self.subnets:
            if not (self.vpc and self.subnets) or {"zones", "cidr"} & self.model_fields_set:
                raise ValueError("an existing VPC needs `vpc` and `subnets`, and takes neither `zones` nor `cidr`.")
        elif not self.zones or len(set(self.zones)) < len(self.zones):
            raise ValueError(f"zones: list each zone once, as in [{self.region}a, {self.region}b].")
        if not self.cidr.endswith("/16"):
            raise ValueError("cidr: expected a /16 network, such as 10.64.0.0/16.")
        return self

    @property
    def zone_names(self) -> list[str]:
        return [*self.zones, *self.subnets]

    @property
    def is_borrowed(self) -> bool:
        return bool(self.vpc)

    def ranges(self, zone: str) -> dict[str, str]:
        """By the zone's letter, so that adding a zone moves no subnet. This must never change."""
        whole, index = ipaddress.IPv4Network(self.cidr), ord(zone[-1]) - ord("a")
        public, private = (list(whole.subnets(new_prefix=prefix)) for prefix in (24, 20))
        return {"public": str(public[index]), "private": str(private[index + 1])}
