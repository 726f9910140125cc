"""Storage on AWS, at run time. pulumi-aws makes and deletes it."""

import math

from tpi.errors import TpiError
from tpi.formats import storage_descriptor
from tpi.formats.buckets import BucketKeys
from tpi.formats.providers import Site
from tpi.providers.aws import leftovers, sizes
from tpi.providers.backings import Backing
from tpi.remote import aws_api, s3
from tpi.remote.aws_api import Api, ignoring_codes

NFS_PORT = 2049
ROLE_TAG, NODES = "tpi:role", "nodes"  # Marks the security group that all of a cluster's nodes are in.


def bucket_name(storage: str, uuid: str) -> str:
    """Short enough for a replica's name, which adds its region."""
    return f"tpi-{storage[:28].rstrip('-')}-{uuid[:8]}"


class FileSystem(Backing):
    """Its security group admits only the clusters that have it attached."""

    fixed_keys = ("aws", ("region", "network", "zone"))

    def new_site(self) -> Site:
        Api(self.site).client  # noqa: B018  # Raises unless the credentials are for its network's account.
        return {}

    def exists(self) -> bool:
        return bool(
            leftovers.file_systems(
                self.site, "efs" if self.storage.backing == storage_descriptor.EFS else "fsx", self.storage.uuid
            )
        )

    def sweep(self) -> None:
        leftovers.recover(self.storage.id, self.storage.uuid, self.site)

    def _change_access(self, operation: str, uuid: str, *harmless: str) -> None:
        ec2, wanted = Api(self.site), aws_api.tagged(uuid) + aws_api.filters({f"tag:{ROLE_TAG}": NODES})
        for group in ec2.all("describe_security_groups", "SecurityGroups[].GroupId", Filters=wanted):
            rule = {
                "IpProtocol": "tcp",
                "FromPort": NFS_PORT,
                "ToPort": NFS_PORT,
                "UserIdGroupPairs": [{"GroupId": group}],
            }
            with ignoring_codes("InvalidPermission.", *harmless):
                ec2(operation, GroupId=self.site["security_group"], IpPermissions=[rule])

    def attach(self, uuid: str, site: Site) -> None:
        self._change_access("authorize_security_group_ingress", uuid)

    def detach(self, uuid: str, site: Site) -> None:
        self._change_access("revoke_security_group_ingress", uuid, "InvalidGroup.NotFound")


class Efs(FileSystem):
    def size_history(self, since: float, now: float) -> list[tuple[float, float]] | None:
        return sizes.history(self.storage, since, now)


class OpenZfs(FileSystem):
    def check_edit(self, location: Site, old_gb: int | None, new_gb: int | None, remedy: str) -> None:
        if old_gb and new_gb and old_gb < new_gb < (least := math.ceil(old_gb * 11 / 10)):
            raise TpiError(f"size_gb: FSx grows by a tenth or more at a time, so to {least} at least.")


class Bucket(Backing):
    fixed_keys = ("aws", ("region", "bucket"))

    def size_history(self, since: float, now: float) -> list[tuple[float, float]] | None:
        return sizes.history(self.storage, since, now)

    def new_site(self) -> Site:
        account: Site = {"account": aws_api.account(self.site["region"])}
        if not self.site.get("existing"):
            return account | {"bucket": bucket_name(self.storage.id, self.storage.uuid)}
        if not self.exists():
            raise TpiError(f"s3.bucket: there is no bucket '{self.site['bucket']}'.")
        return account

    def keys(self) -> BucketKeys:
        return {"role": "instance"}

    def connection(self) -> s3.Connection:
        """With this person's own credentials."""
        return s3.Connection(self.bucket_settings({"role": "own"}), Api(self.site, "s3").client)

    def exists(self) -> bool:
        return self.connection().exists()

    def delete(self) -> None:
        """Empty it. Pulumi cannot, so that nothing which goes around the guards deletes a bucket that holds data."""
        if self.site.get("existing") or not self.exists():
            return
        client, bucket = Api(self.site, "s3"), self.site["bucket"]
        while True:
            page = client("list_object_versions", Bucket=bucket)
            found = [*page.get("Versions", []), *page.get("DeleteMarkers", [])]
            if not found:
                return
            objects = [{key: each[key] for key in ("Key", "VersionId")} for each in found]
            if errors := client("delete_objects", Bucket=bucket, Delete={"Objects": objects}).get("Errors"):
                raise TpiError(f"Cannot delete s3://{bucket}/{errors[0]['Key']}: {errors[0]['Message']}")

    def sweep(self) -> None:
        leftovers.recover(self.storage.id, self.storage.uuid, self.site)
