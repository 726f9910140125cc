"""The storage descriptor: what a storage stack tells the clusters that attach it. It holds no secret."""

import dataclasses
from dataclasses import dataclass, field
from typing import TypedDict, cast

from tpi import __version__
from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.formats.providers import Site

FORMAT = 1

# What can be behind storage. Only a plain S3 server is within reach of other providers than the storage's own.
VOLUME, SERVER, EXPORT, FILER, S3 = "volume", "server", "export", "filer", "s3"
EFS, OPENZFS, AWS_BUCKET = "efs", "openzfs", "aws-bucket"
CLAIM = "claim"
_BACKINGS = (VOLUME, SERVER, EXPORT, FILER, S3, EFS, OPENZFS, AWS_BUCKET, CLAIM)
_SERVERS_OWN = ("clients", "host", "port", "user", "host_key")  # Of an export's site, what no node needs.

ROOT_MODE = "3777"  # Anyone may add to a new volume, only the owner may remove, and files get the users' group.


def mount_path(storage_type: str, storage: str) -> str:
    return f"/mnt/{storage_type}-{storage}"


def place_of(site: Site) -> str | None:
    """The network on AWS, or the namespace of Kubernetes."""
    return f"{site['context']}/{site['namespace']}" if "namespace" in site else site.get("network")


def warning_of_a_shared_key(bucket: str) -> str:
    return (
        f"Someone who has left still has a key to '{bucket}': the one that all shared under an earlier tpi, and that "
        f"some nodes still use. `tpi storage rekey {bucket}` names those, or ends it."
    )


class Mount(TypedDict):
    """Storage as a cluster's descriptor lists it. `Storage.from_json` reads this too."""

    id: str
    uuid: str
    provider: str
    type: str
    backing: str
    site: Site
    path: str
    read_only: bool
    format: int


class _Header(TypedDict, total=False):
    """What every later format keeps."""

    id: str
    format: int
    backing: str


@dataclass(frozen=True)
class Storage:
    id: str
    uuid: str
    provider: str
    type: str
    backing: str
    site: Site = field(default_factory=Site)  # Where the data is.
    read_only: bool = False
    format: int = FORMAT

    @classmethod
    def from_json(cls, data: object, source: object = "A storage's descriptor") -> "Storage":
        header = parsing.checked(_Header, data, source)
        if header.get("format", FORMAT) > FORMAT or header.get("backing") not in _BACKINGS:
            raise TpiError(f"Storage '{header.get('id')}' was made by a later tpi than {__version__}. Install that.")
        parsing.require(cls, data, source)
        return cls(**parsing.known_fields(cls, data))

    def to_json(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    @property
    def path(self) -> str:
        return mount_path(self.type, self.id)

    @property
    def is_borrowed(self) -> bool:
        """Whether the data was there before tpi, which then never deletes it."""
        return self.backing == FILER or bool(self.site.get("existing"))

    def as_mount(self, read_only: bool) -> Mount:
        site = {key: value for key, value in self.site.items() if key not in _SERVERS_OWN}
        return cast(Mount, self.to_json() | {"site": site, "path": self.path, "read_only": read_only or self.read_only})

    def require_writable_bucket(self, key: str) -> None:
        if self.type != "object" or self.read_only or self.site.get("anonymous"):
            raise TpiError(f"{key}: '{self.id}' is not a bucket that can be written to.")

    def require_reachable_from(self, provider: str, network: str | None = None) -> None:
        """`network` is the cluster's place, as `place_of` gives it."""
        if self.backing != S3 and provider != self.provider:
            raise TpiError(
                f"storage: '{self.id}' can be attached only to clusters on {self.provider}, "
                f"and this one is on {provider}."
            )
        if network and (its := place_of(self.site) or network) != network:
            noun = "namespace" if self.backing == CLAIM else "network"
            raise TpiError(f"storage: '{self.id}' is in {noun} '{its}', and this cluster is in '{network}'.")
