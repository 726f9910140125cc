"""What AWS is still charging for, asked of AWS itself."""

from collections import Counter

from tpi import text
from tpi.errors import TpiError
from tpi.formats import storage_descriptor
from tpi.formats.providers import Site
from tpi.providers.aws import leftovers
from tpi.providers.aws.price_list import ADDRESS, DISK_GB, EFS_GB, NAT_COST
from tpi.remote import aws_api
from tpi.remote.aws_api import Api
from tpi.spec.providers import ec2
from tpi.workspace.stacks import Stack


def _items(site: Site, uuid: str) -> list[str]:
    client, items = Api(site), []
    instances = aws_api.instances(site, uuid)
    on = [each["InstanceType"] for each in instances if each["State"]["Name"] in ("pending", "running")]
    if on:
        bound = "at most" if any(each.get("SpotInstanceRequestId") for each in instances) else "about"
        cost = f", {bound} ${price:,.2f} an hour" if (price := ec2.price(*on)) else ""
        items.append(" and ".join(f"{count} running {name}" for name, count in Counter(on).items()) + cost)
    targets = (
        each.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {}) for each in instances
    )
    for reservation in sorted(
        {target["CapacityReservationId"] for target in targets if "CapacityReservationId" in target}
    ):
        items.append(f"reservation {reservation}, used or not")
    if sizes := client.all("describe_volumes", "Volumes[?State!='deleting'].Size", Filters=aws_api.tagged(uuid)):
        items.append(f"{text.count(len(sizes), 'disk')}, about ${sum(sizes) * DISK_GB:,.0f} a month")
    if addresses := client.all("describe_addresses", "Addresses", Filters=aws_api.tagged(uuid)):
        items.append(f"{text.count(len(addresses), 'public IP')}, about ${len(addresses) * ADDRESS:.0f} a month")
    for found in leftovers.file_systems(site, "efs", uuid):
        items.append(f"{text.size(found['SizeInBytes']['Value'])} on EFS, at ${EFS_GB:.2f} a GB-month")
    if site.get("nat"):
        items.append(f"the NAT gateway of network '{site['network']}', {NAT_COST} (see `tpi network list`)")
    return items


def _outlasting(stack: Stack, destroyed: bool) -> list[str]:
    """What bills for the stack's sake, and does not carry its UUID."""
    identity, cluster = stack.identity, stack.descriptor()
    items = [f"storage '{mount['id']}'" for mount in identity.get("mounts", {}).values() if mount["provider"] == "aws"]
    if cluster and cluster.archive:
        items.append(f"the archive '{cluster.archive['id']}'")
    if cluster and cluster.backup and cluster.backup["provider"] == "aws":
        items.append(f"the backups in '{cluster.backup['id']}'")
    if destroyed and identity.get("backing") == storage_descriptor.OPENZFS:
        items.append("FSx's final backup, until you delete it: `aws fsx describe-backups`")
    if destroyed and stack.has("aws:efs/backupPolicy:BackupPolicy"):
        items.append("the volume's backups, until AWS Backup lets them expire after 35 days")
    return items


def report(stack: Stack, *, destroyed: bool = False) -> str:
    """Never raises, since it may follow another error."""
    try:
        items = _items(stack.identity["site"], stack.identity["uuid"]) + _outlasting(stack, destroyed)
    except TpiError as error:
        return f"Cannot tell what is still billing: {error}"
    return "Still billing:" + "".join(f"\n  {item}" for item in items) if items else "Nothing is still billing."
