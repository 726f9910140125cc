"""The keys of the `aws` provider. docs/aws.md describes each."""

import ipaddress
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tpi.spec.reading import Model
from tpi.spec.values import Count, Gibibytes, Text, listed, lowered, matching

_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d"
OPENZFS_THROUGHPUTS = (160, 320, 640, 1280, 2560, 3840, 5120, 7680, 10240)
OPENZFS_SIZES = range(64, 524_288 + 1)

Region = Annotated[Text, matching(_REGION, "a region such as us-east-1")]
Zone = Annotated[Text, matching(_REGION + "[a-h]", "an availability zone such as us-east-1a")]


def _id(prefix: str) -> AfterValidator:
    return matching(rf"{prefix}-[0-9a-f]{{8,17}}", f"an id such as {prefix}-0123456789abcdef0")


def _cidr(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text.strip()))
    except ValueError:
        raise ValueError("expected an IPv4 address, or a network such as 203.0.113.0/24.") from None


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


Cidr = Annotated[Text, AfterValidator(_cidr)]
Tags = dict[Annotated[str, AfterValidator(_tag_key)], Annotated[Text, AfterValidator(_tag_value)]]


class _InRegion(Model):
    region: Region
    tags: Tags = Field({}, max_length=40)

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
        return self.network or f"aws-{self.region}"


class AwsCluster(_InNetwork):
    ssh_from: Annotated[list[Cidr], BeforeValidator(listed)] = Field([], max_length=50)
    purchase: Annotated[
        Literal["on-demand", "spot", "spot-once", "reservation", "capacity-block"], BeforeValidator(lowered)
    ] = "on-demand"
    reservation: Annotated[Text, _id("cr")] | None = None
    disk_gb: Gibibytes = Field(200, ge=100, le=16_384)

    @model_validator(mode="after")
    def _consistent(self) -> "AwsCluster":
        if not self.ssh_from:
            raise ValueError(
                "ssh_from: list the addresses that may reach SSH, such as 203.0.113.7, or pass --ssh-from. "
                "0.0.0.0/0 is everyone."
            )
        if bool(self.reservation) != (self.purchase in ("reservation", "capacity-block")):
            raise ValueError("`reservation: cr-…` and a `purchase` of reservation or capacity-block go together.")
        return self

    @property
    def is_spot(self) -> bool:
        return self.purchase.startswith("spot")


class AwsStorage(_InNetwork):
    filesystem: Annotated[Literal["efs", "openzfs"], BeforeValidator(lowered)] = "efs"
    throughput: Count = 160
    backups: bool = False
    replicate_to: Annotated[list[Region], BeforeValidator(listed)] = []
    version_days: Count = Field(30, ge=1)

    def check_for(self, storage_type: str, size_gb: int | None) -> None:
        """Raises ValueError."""
        kind = self.filesystem if storage_type == "shared" else "object"
        used = {
            "efs": {"network", "filesystem", "backups"},
            "openzfs": {"network", "filesystem", "backups", "zone", "throughput"},
            "object": {"replicate_to", "version_days"},
        }[kind]
        for key in sorted(self.model_fields_set - used - {"region", "tags"}):
            raise ValueError(f"aws.{key}: {'a bucket' if kind == 'object' else kind} has no such setting.")
        if len({self.region, *self.replicate_to}) <= len(self.replicate_to):
            raise ValueError("aws.replicate_to: list each other region once.")
        if kind == "openzfs" and not self.zone:
            raise ValueError("aws.zone: FSx for OpenZFS is in one zone. Name that of the clusters that will use it.")
        if kind == "openzfs" and size_gb not in OPENZFS_SIZES:
            raise ValueError(f"size_gb: FSx for OpenZFS takes {OPENZFS_SIZES[0]} to {OPENZFS_SIZES[-1]:,}.")
        if self.throughput not in OPENZFS_THROUGHPUTS:
            raise ValueError(f"aws.throughput: FSx takes {', '.join(map(str, OPENZFS_THROUGHPUTS))} (MB/s).")


class Subnets(Model):
    public: Annotated[Text, _id("subnet")]
    private: Annotated[Text, _id("subnet")]


class AwsNetwork(_InRegion):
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

    def ranges(self, zone: str) -> dict[str, str]:
        """By the zone's letter, so that adding a zone moves no subnet. This must never change."""
        whole, index = ipaddress.IPv4Network(self.cidr), ord(zone[-1]) - ord("a")
        public, private = (list(whole.subnets(new_prefix=prefix)) for prefix in (24, 20))
        return {"public": str(public[index]), "private": str(private[index + 1])}
