"""Asking AWS for what a cluster's rates depend on."""

import time
from xml.etree.ElementTree import Element

from tpi import text
from tpi.node.metering import charges
from tpi.node.providers.aws import ec2


def bucket_size(bucket: str, region: str) -> float | None:
    """In bytes, as CloudWatch last measured it."""
    request = {
        "Namespace": "AWS/S3",
        "MetricName": "BucketSizeBytes",
        "Dimensions.member.1.Name": "BucketName",
        "Dimensions.member.1.Value": bucket,
        "Dimensions.member.2.Name": "StorageType",
        "Dimensions.member.2.Value": "StandardStorage",
        "StartTime": str(text.timestamp(time.time() - charges.SIZES_LAG)),
        "EndTime": str(text.timestamp(time.time())),
        "Period": str(charges.DAY),
        "Statistics.member.1": "Average",
    }
    reply = ec2.call("monitoring", "GetMetricStatistics", request, region)
    return _latest(reply.findall(".//{*}Datapoints/{*}member"), "{*}Timestamp", "{*}Average")


def spot_price(ec2_type: str, zone: str) -> float | None:
    request = {"InstanceType.1": ec2_type, "AvailabilityZone": zone, "ProductDescription.1": "Linux/UNIX"}
    reply = ec2.call("ec2", "DescribeSpotPriceHistory", request | {"StartTime": str(text.timestamp(time.time()))})
    return _latest(reply.findall("{*}spotPriceHistorySet/{*}item"), "{*}timestamp", "{*}spotPrice")


def _latest(items: list[Element], moment: str, value: str) -> float | None:
    if not items:
        return None
    return float(max(items, key=lambda item: item.findtext(moment, "")).findtext(value, ""))
