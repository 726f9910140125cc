"""The `tpi:storage` table of a stack file: the keys that all providers share, and the providers' own tables."""

from typing import Self

from pydantic import model_validator

from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.spec.providers.aws import AwsStorage
from tpi.spec.providers.base import StorageTable
from tpi.spec.providers.kubernetes import KubernetesStorage
from tpi.spec.providers.local import LocalStorage
from tpi.spec.providers.ssh import Export, Filer
from tpi.spec.storage_keys import StorageKeys

TABLES = {table.KEY: table for table in (Export, Filer, AwsStorage, KubernetesStorage)}


class StorageSpec(StorageKeys):
    """A shared volume or a bucket. docs/storage.md describes each key."""

    ssh: Export | None = None
    nfs: Filer | None = None
    aws: AwsStorage | None = None
    kubernetes: KubernetesStorage | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.s3 and self.type != "object":
            raise ValueError("`s3` needs `type: object`.")
        if self.s3 and self.s3.anonymous and not self.s3.existing:
            raise ValueError("s3.anonymous needs `existing: true`.")
        given = [key for key in TABLES if getattr(self, key)]
        for table in TABLES.values():
            table.check_presence(self, given)
        if not given and not self.s3 and not self.traits.on_this_machine:
            raise ValueError(f"storage on `{self.provider}` needs a table that says where it is, such as `s3`.")
        self.table.check(self)
        return self

    @property
    def table(self) -> StorageTable:
        """The provider's own keys. A bucket that has only `s3` has none, and neither has what is on this machine."""
        for key in TABLES:
            if table := getattr(self, key):
                assert isinstance(table, StorageTable)
                return table
        return StorageTable() if self.s3 else LocalStorage()

    @property
    def network_stack(self) -> str | None:
        """The id of the network that has to be up first. A bucket is in none."""
        return self.table.network_stack if self.type == "shared" else None

    @property
    def backing(self) -> str:
        return self.table.backing(self)

    def location(self, storage: str) -> Site:
        """Where the data is, with the defaults filled in."""
        return self.table.location(self, storage)

    def as_planned(self, storage: str) -> Storage:
        """Its descriptor, as far as that is known before it is made."""
        return Storage(storage, "", self.provider, self.type, self.backing, self.location(storage), self.read_only)
