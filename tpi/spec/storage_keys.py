"""The keys of a storage's stack file that mean the same on every provider."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from tpi.formats import providers
from tpi.formats.providers import Site
from tpi.spec.reading import Model
from tpi.spec.values import FORMAT, Dollars, Format, Gibibytes, Provider, Text, lowered, matching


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

    def location(self, storage: str) -> Site:
        site = Site(bucket=self.bucket or storage, region=self.region, existing=self.existing, anonymous=self.anonymous)
        if self.endpoint:
            site["endpoint"] = self.endpoint
        if self.profile is not None:
            site["profile"] = self.profile
        return site


class StorageKeys(Model):
    """`StorageSpec` adds the providers' own tables to these."""

    format: Format = FORMAT
    provider: Provider = providers.DEFAULT
    type: Annotated[Literal["shared", "object"], BeforeValidator(lowered)] = "shared"
    size_gb: Gibibytes | None = None
    name: Text | None = None
    deletion_protection: bool = False
    read_only: bool = False
    price_per_tb_month: Dollars | None = None
    s3: S3 | None = None

    @property
    def traits(self) -> providers.Traits:
        return providers.traits_of(self.provider)
