"""The `tpi:storage` table of a stack file."""

import posixpath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tpi.formats import storage_descriptor
from tpi.spec.providers.aws import AwsStorage
from tpi.spec.providers.kubernetes import KubernetesStorage
from tpi.spec.providers.ssh import Address, Endpoint
from tpi.spec.reading import Model
from tpi.spec.values import FORMAT, Dollars, Format, Gibibytes, Provider, Text, listed, lowered, matching

_Path = Annotated[
    Text,
    matching(r"/[\w./+@-]*", "an absolute path of letters, digits and . / _ + @ -"),
    AfterValidator(lambda path: posixpath.normpath("/" + path.lstrip("/"))),
]
_Client = Annotated[Text, matching(r"[A-Za-z0-9][\w.:-]*(/\d{1,3})?", "a host, or a network such as 10.0.0.0/24")]


class Export(Endpoint):
    """A folder that tpi makes on a machine, and serves over NFS."""

    clients: Annotated[list[_Client], BeforeValidator(listed)] = Field(min_length=1)
    address: Address | None = None
    path: _Path | None = None


class Filer(Model):
    """An NFS export that exists already."""

    server: Address
    path: _Path
    options: Annotated[Text, matching(r"\w[\w.,=:-]*", "mount options such as vers=4.1,nconnect=8")] | None = None


class S3(Model):
    """A bucket on a server that tpi does not run."""

    bucket: (
        Annotated[Text, matching(r"[A-Za-z0-9][\w.-]{1,254}", "a bucket's name, without s3:// or a path")] | None
    ) = None
    endpoint: (
        Annotated[
            Text,
            matching(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", "a URL such as https://s3.example.com, with no key in it"),
        ]
        | None
    ) = None
    region: Annotated[Text, matching(r"[\w-]+", "a region such as us-east-1")] = "us-east-1"
    existing: bool = False
    anonymous: bool = False
    profile: Text | None = None


class StorageSpec(Model):
    """A shared volume or a bucket. docs/storage.md describes each key."""

    format: Format = FORMAT
    provider: Provider = "local"
    type: Annotated[Literal["shared", "object"], BeforeValidator(lowered)] = "shared"
    size_gb: Gibibytes | None = None
    name: Text | None = None
    deletion_protection: bool = False
    read_only: bool = False
    price_per_tb_month: Dollars | None = None
    ssh: Export | None = None
    nfs: Filer | None = None
    s3: S3 | None = None
    aws: AwsStorage | None = None
    kubernetes: KubernetesStorage | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "StorageSpec":
        given = [key for key in ("ssh", "nfs", "s3") if getattr(self, key)]
        allowed = ["s3"] if self.type == "object" else ["ssh", "nfs"] if self.provider == "ssh" else []
        for key in set(given) - set(allowed):
            needs = "`type: object`" if key == "s3" else "`type: shared` and `provider: ssh`"
            raise ValueError(f"`{key}` needs {needs}.")
        if self.provider == "ssh" and len(given) != 1:
            raise ValueError(f"{self.type} storage on `ssh` needs exactly one of: {', '.join(allowed)}.")
        if self.s3 and self.s3.anonymous and not self.s3.existing:
            raise ValueError("s3.anonymous needs `existing: true`.")
        if bool(self.aws) != (self.provider == "aws"):
            raise ValueError("`provider: aws` and `aws: {region: us-east-1}` (--region) go together.")
        if self.aws:
            self.aws.check_for(self.type, self.size_gb)
        if self.aws and self.s3:
            if not self.s3.existing or self.s3.model_fields_set - {"bucket", "existing"}:
                raise ValueError("s3: on `aws`, this names a bucket that exists: `s3: {bucket: NAME, existing: true}`.")
            if self.aws.model_fields_set - {"region"}:
                raise ValueError("aws: tpi changes no setting of an existing bucket, so give only its `region`.")
        if bool(self.kubernetes) != (self.provider == "kubernetes" and self.type == "shared"):
            raise ValueError(
                "`kubernetes: {context: CONTEXT, namespace: NAMESPACE}` goes with `provider: kubernetes` and "
                "`type: shared`, and they with it."
            )
        if self.provider == "kubernetes" and self.type == "object" and not self.s3:
            raise ValueError("a bucket for `kubernetes` is on an S3 server: `s3: {endpoint: URL}`, or --endpoint.")
        made = self.backing in (storage_descriptor.VOLUME, storage_descriptor.EXPORT) or (
            self.kubernetes and not self.kubernetes.claim
        )
        if made and not self.size_gb:
            raise ValueError("size_gb: a shared volume needs a size.")
        return self

    @property
    def backing(self) -> str:
        if self.aws:
            return storage_descriptor.AWS_BUCKET if self.type == "object" else self.aws.filesystem
        if self.type == "object":
            return storage_descriptor.S3 if self.s3 else storage_descriptor.SERVER
        if self.kubernetes:
            return storage_descriptor.CLAIM
        return (
            storage_descriptor.EXPORT
            if self.ssh
            else storage_descriptor.FILER
            if self.nfs
            else storage_descriptor.VOLUME
        )

    def as_planned(self, storage: str) -> storage_descriptor.Storage:
        """Its descriptor, as far as that is known before it is made."""
        return storage_descriptor.Storage(
            storage, "", self.provider, self.type, self.backing, self.location(storage), self.read_only
        )

    def location(self, storage: str) -> dict[str, Any]:
        """Where the data is, with the defaults filled in."""
        if self.aws:
            place = {"network": self.aws.network_id, "zone": self.aws.zone} if self.type == "shared" else {}
            borrowed = {"bucket": self.s3.bucket or storage, "existing": True} if self.s3 else {}
            return {key: value for key, value in {"region": self.aws.region, **place, **borrowed}.items() if value}
        if self.ssh:
            path, server = self.ssh.path or f"/srv/tpi/{storage}", self.ssh.address or self.ssh.host
            return self.ssh.model_dump(exclude={"address"}, exclude_none=True) | {"path": path, "server": server}
        if table := self.kubernetes:
            existing = {"existing": True} if table.claim else {}
            return table.model_dump(exclude_none=True) | {"claim": table.claim or f"tpi.{storage}"} | existing
        if self.s3:
            return self.s3.model_dump(exclude_none=True) | {"bucket": self.s3.bucket or storage}
        return self.nfs.model_dump(exclude_none=True) if self.nfs else {}
