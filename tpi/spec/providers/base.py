"""What shared code asks of a provider's own table in a stack file.

A table only says what its file means, so it reads nothing else and calls nobody. All else is the job of
`tpi.providers.base.Provider`. The defaults suit a provider whose table adds nothing to the shared keys.
"""

from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple

from tpi.formats import storage_descriptor
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.spec import names
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster_keys import ClusterKeys
from tpi.spec.reading import Model
from tpi.spec.storage_keys import StorageKeys


class OpenSsh(NamedTuple):
    to_whom: str
    objection: str  # What `forbid_open_ssh` says of it.


class Table(Model):
    @property
    def regions(self) -> list[str]:
        """Every region of a cloud that the stack uses, its own first."""
        return []

    @property
    def network_stack(self) -> str | None:
        """The id of the network stack that has to be up first."""
        return None

    @property
    def makes_its_network(self) -> bool:
        """Whether the file names no network, so that tpi makes the region's usual one if it has to."""
        return False

    @property
    def likely_zones(self) -> list[str]:
        """The zones for that network, if the provider cannot be asked which it has."""
        return []

    def require_within(self, network: str, region: str, zones: Collection[str]) -> None:
        """Raise BadInput unless the stack can be in a network that has this region and these zones."""


class GroupTable(Model):
    """The provider's keys that describe one group's workers. A cluster's own table has them for the first group."""

    @property
    def unstoppable(self) -> str | None:
        """Why the workers cannot be stopped, if they cannot."""
        return None

    @property
    def saves_nothing(self) -> str | None:
        """Why stopping them would not lower the bill, if it would not."""
        return None


class ClusterTable(Table, GroupTable):
    PROVIDER: ClassVar[str]  # Also the table's key in the file.
    GROUP: ClassVar[type[GroupTable]] = GroupTable  # Its table in each of the file's `groups`.
    EXAMPLE: ClassVar[str] = ""  # For the error that says that the table is missing. Empty if there is no such key.

    @classmethod
    def check_instance_type(cls, name: str) -> str:
        """The type's name as tpi spells it. Raises ValueError if the provider has no such type."""
        return str(InstanceType.parse(name))

    def check(self, keys: ClusterKeys) -> None:
        """Raise ValueError for a shared key that this provider cannot honour, such as `driver`."""

    def worker_groups(self, keys: ClusterKeys, cluster: str) -> dict[str, str]:
        """Each worker's name, with that of its group."""
        workers = {names.worker(cluster, number): FIRST_GROUP for number in range(keys.nodes)}
        for name, group in sorted(keys.groups.items()):
            workers |= {names.group_worker(cluster, name, number): name for number in range(group.nodes)}
        return workers

    def check_groups(self, tables: Mapping[str, GroupTable]) -> None:
        """Raise ValueError if the tables of the file's `groups` do not go together, or with this one."""

    def has_jumphost(self, keys: ClusterKeys) -> bool:
        return bool(keys.jumphost) or keys.nodes > 1 or bool(keys.groups)

    def machine_type(self, instance_type: str) -> str:
        """What the provider calls this instance type."""
        return instance_type

    def type_names(self, instance_type: str) -> list[str]:
        """Every name by which a policy may allow this instance type."""
        return [instance_type]

    @property
    def location(self) -> Site:
        """Where the cluster is. No edit can change this."""
        return {}

    @property
    def place(self) -> str | None:
        """Where storage that is bound to a place has to be."""
        return storage_descriptor.place_of(self.location)

    @property
    def ssh_sources(self) -> list[str]:
        """The networks that tpi lets through to the login node's SSH."""
        return []

    @property
    def open_ssh(self) -> OpenSsh | None:
        """Who else can reach it, if the file opens it to people whom no list of addresses limits."""
        return None

    def require_mountable(self, storage: Storage) -> None:
        """Raise TpiError if the nodes cannot mount storage that is within their reach."""


class StorageTable(Table):
    # As it stands, this is a bucket on a server that tpi does not run.

    KEY: ClassVar[str]  # In the file.

    @classmethod
    def check_presence(cls, keys: StorageKeys, given: list[str]) -> None:
        """Raise ValueError if this table is among the `given` ones and must not be, or the reverse."""

    def check(self, keys: StorageKeys) -> None:
        """Raise ValueError if the table and the shared keys do not go together."""

    def backing(self, keys: StorageKeys) -> str:
        """What holds the data: one of the names in `tpi.formats.storage_descriptor`."""
        return storage_descriptor.S3

    def location(self, keys: StorageKeys, storage: str) -> Site:
        """Where the data of the storage with this id is."""
        return keys.s3.location(storage) if keys.s3 else {}


class NetworkTable(Table):
    @property
    def zone_names(self) -> list[str]:
        return []

    @property
    def is_borrowed(self) -> bool:
        """Whether the network was there before tpi, which then makes and deletes nothing."""
        return False


def require_size(keys: StorageKeys) -> None:
    if not keys.size_gb:
        raise ValueError("size_gb: a shared volume needs a size.")
