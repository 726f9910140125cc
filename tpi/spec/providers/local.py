"""What a stack file means on the `local` provider, which has no keys of its own."""

from tpi.formats import storage_descriptor
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster_keys import ClusterKeys
from tpi.spec.providers.base import ClusterTable, StorageTable, require_size
from tpi.spec.storage_keys import StorageKeys


class LocalCluster(ClusterTable):
    PROVIDER = "local"

    @classmethod
    def check_instance_type(cls, name: str) -> str:
        InstanceType.parse(name).require_listed()
        return super().check_instance_type(name)

    def check(self, keys: ClusterKeys) -> None:
        if keys.driver:
            raise ValueError("driver: the GPUs of `local` are placeholders, and have none. Remove this key.")


class LocalStorage(StorageTable):
    def check(self, keys: StorageKeys) -> None:
        if keys.type == "shared":
            require_size(keys)

    def backing(self, keys: StorageKeys) -> str:
        return storage_descriptor.VOLUME if keys.type == "shared" else storage_descriptor.SERVER
