"""Asking AWS what machines cost. A question that fails leaves the price unknown, and stops nothing."""

import functools
import json
from collections.abc import Callable
from datetime import UTC, datetime

from tpi.errors import TpiError
from tpi.formats.providers import Site
from tpi.node.metering import charges
from tpi.providers.aws.described import Described
from tpi.providers.aws.quote import Market, Quote, bought
from tpi.remote.aws_api import Api, ignoring_codes
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.groups import key_of
from tpi.spec.providers import ec2

# Dollars a month, as ec2.PRICED.
DISK_GB, ADDRESS, NAT, EFS_GB, S3_GB, OPENZFS_GB, OPENZFS_MBPS = 0.08, 3.65, 32.85, 0.30, 0.023, 0.09, 0.26
NAT_COST = f"about ${NAT + ADDRESS:.0f} a month and its traffic"

_PRICE_LIST: Site = {"region": "us-east-1"}  # Few regions have this API, and each answers for all.
# Without these, a type also has prices for Windows, SQL Server, dedicated hosts, reservations and Capacity Blocks.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "licenseModel": "No License required",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


def on_demand(region: str, ec2_type: str) -> float | None:
    """A type that is sold only in Capacity Blocks is listed at zero, which is no price."""
    wanted = {"regionCode": region, "instanceType": ec2_type, **_PLAIN_LINUX}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    products = Api(_PRICE_LIST, "pricing").all("get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters)
    prices = (
        float(dimension["pricePerUnit"].get("USD", 0))
        for product in products
        for term in json.loads(product)["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if dimension["unit"] == "Hrs"
    )
    return max(prices, default=0) or None


def spot(region: str, ec2_type: str, zone: str) -> float | None:
    """Now, in this zone or else in the dearest."""
    request: Described = {"InstanceTypes": [ec2_type], "ProductDescriptions": ["Linux/UNIX"]}
    if zone:
        request["AvailabilityZone"] = zone
    history = Api({"region": region}).all(
        "describe_spot_price_history", "SpotPriceHistory", StartTime=datetime.now(UTC), **request
    )
    latest = {each["AvailabilityZone"]: each["SpotPrice"] for each in sorted(history, key=lambda e: e["Timestamp"])}
    return max(map(float, latest.values()), default=0) or None


def quote(market: Market, zone: str = "") -> tuple[Quote, list[str]]:
    """And why any question failed. `zone` is where the cluster is, if its stack names none."""
    failures: list[str] = []

    def ask(question: Callable[..., float | None], *arguments: str) -> float | None:
        try:
            return question(market.region, *arguments)
        except TpiError as error:
            failures.append(str(error))
            return None

    found, elsewhere = Quote(market), market.region != ec2.PRICED_REGION
    if market.spot:
        found = found._replace(spot=ask(spot, market.ec2_type, zone or market.zone))
    if not found.spot and (elsewhere or ec2.price(market.ec2_type) is None):
        found = found._replace(on_demand=ask(on_demand, market.ec2_type))
    if elsewhere and not failures:
        found = found._replace(jumphost=ask(on_demand, ec2.JUMPHOSTS["x86_64"]))
    return found, list(dict.fromkeys(failures))


quote_once = functools.cache(quote)  # So that one command shows one price.


def require_price(quoted: Quote, failures: list[str], group: str) -> None:
    """For a group that has no price of its own, in a cluster that has a budget."""
    if quoted.worker is None:
        key = key_of(group, "price_per_node_hour")
        raise TpiError(
            f"budget: AWS gave no price for {quoted.market.ec2_type} in {quoted.market.region}, so this cluster has "
            + " ".join([f"no price to count against it. Set `{key}`.", *failures])
        )


def needs_price(spec: ClusterSpec, group: NodeGroup) -> bool:
    """Whether only AWS can say what the group's workers count against the budget."""
    return bool(spec.budget) and group.price_per_node_hour is None and not bought(group).is_prepaid


def reserved_until(site: Site, reservation: str) -> float:
    with ignoring_codes("NotFound"):
        request = {"CapacityReservationIds": [reservation]}
        for found in Api(site).all("describe_capacity_reservations", "CapacityReservations", **request):
            return charges.reserved_until(found["State"], found["EndDate"].timestamp() if "EndDate" in found else None)
    return 0


def free_places(site: Site, reservation: str, since: float, until: float) -> float | None:
    """On average. None if CloudWatch has no record of that time."""
    points = Api(site, "cloudwatch")(
        "get_metric_statistics",
        Namespace="AWS/EC2CapacityReservations",
        MetricName="AvailableInstanceCount",
        Dimensions=[{"Name": "CapacityReservationId", "Value": reservation}],
        StartTime=datetime.fromtimestamp(since, UTC),
        EndTime=datetime.fromtimestamp(until, UTC),
        Period=charges.one_period(since, until),
        Statistics=["Average"],
    )["Datapoints"]
    return float(points[0]["Average"]) if points else None
