"""What holds a storage's data, at run time."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from tpi.errors import BadInput, TpiError
from tpi.formats.buckets import BucketKeys, BucketSettings, Key
from tpi.formats.providers import Site
from tpi.formats.resource_types import StorageInputs
from tpi.formats.storage_descriptor import Storage
from tpi.remote.s3 import Connection
from tpi.remote.session import Conversation


def as_bucket_keys(key: Key) -> BucketKeys:
    return {"access_key_id": key["access_key_id"], "secret_access_key": key["secret_access_key"]}


class Backing:
    """What holds one storage's data. The defaults suit data that others look after. All is safe to call twice."""

    # The stack file's table, and those of its keys that say which data this is. No edit may change them.
    fixed_keys: tuple[str, tuple[str, ...]] = ("", ())
    # Whether `start_beside` works, so that `tpi storage cp` needs no cluster.
    has_direct_access = False

    def __init__(self, storage: Storage) -> None:
        self.storage, self.site = storage, storage.site

    def new_site(self) -> Site:
        """Check that the storage can be made without taking anyone's data, and choose what stays fixed."""
        return {}

    def check_edit(self, location: Site, old_gb: int | None, new_gb: int | None, remedy: str) -> None:
        """Raise if it cannot go from its site to this location and size. `remedy` ends "changing it …"."""

    def prepare(self, old: StorageInputs, new: StorageInputs) -> None:
        """The first step of an update. If it raises, nothing has been recorded."""

    def ensure(self) -> None:
        """Make it, or bring it in line with its site."""

    def exists(self) -> bool:
        """Raises if that cannot be told."""
        return True

    def require_unused(self) -> None:
        """Raise if something that no stack knows of would hinder a delete."""

    def delete(self) -> None:
        """Remove it with all its data."""

    def sweep(self) -> None:
        """Remove what an interrupted `ensure` left."""

    def attach(self, uuid: str, site: Site) -> None:
        """Let a cluster's nodes reach it."""

    def detach(self, uuid: str, site: Site) -> None:
        """Undo `attach`."""

    def keys(self) -> BucketKeys | None:
        """A bucket's keys, if this person has them. Empty if it needs none."""
        return None

    def admit(self, cluster: str, users: Sequence[str]) -> None:
        """Where tpi makes the keys, give one to a cluster and to each of these users, and end those of its others."""

    def keys_for(self, cluster: str) -> BucketKeys | None:
        """Like `keys`, what a cluster gets. `users` has each user's own, if there are such."""
        return self.keys()

    def end_shared_key(self, *, someone_left: bool) -> list[str]:
        """End the key that users shared under an earlier tpi, once one of them has left. Gives what holds that up."""
        return []

    def require_new_keys(self) -> None:
        """Raise unless there are keys to change to."""
        raise BadInput(f"'{self.storage.id}' has no keys that could be changed.")

    def new_keys_for(self, cluster: str) -> BucketKeys | None:
        """The old ones go on working."""
        return self.keys_for(cluster)

    def end_old_keys(self, clusters: Sequence[str]) -> str:
        """These clusters use their new keys by now. Gives what the operator should know."""
        return "its clusters use the new key. Now revoke the old one at its server, which tpi cannot do."

    def size_history(self, since: float, now: float) -> list[tuple[float, float]] | None:
        """Each time at which its size changed, with the bytes that it held from then on. None if that is not known."""
        return None

    def start_beside(self, command: Callable[[str], list[str]], request: Mapping[str, object]) -> Conversation:
        """Run a command as root on a machine that has the volume. `command` is given the volume's folder there."""
        raise TpiError(f"'{self.storage.id}' can be reached only through a running cluster that has it attached.")

    def bucket_settings(self, keys: BucketKeys, endpoint: str | None = None) -> BucketSettings:
        """For `connection`."""
        place = BucketSettings(
            id=self.storage.id, bucket=self.site["bucket"], region=self.site["region"], endpoint=endpoint
        )
        return cast(BucketSettings, place | keys)

    def connection(self) -> Connection:
        """To a bucket, from this machine."""
        raise BadInput(f"'{self.storage.id}' is a shared volume, which has no S3 keys. Clusters mount it.")
