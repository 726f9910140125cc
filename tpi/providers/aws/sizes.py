"""How much a file system or a bucket has held, day by day, as CloudWatch has it."""

from datetime import UTC, datetime

from tpi.formats import storage_descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.node.metering.charges import DAY, SIZES_LAG
from tpi.providers.aws import leftovers
from tpi.remote.aws_api import Api

_KEPT_FOR = 455 * DAY


def history(storage: Storage, since: float, now: float) -> list[tuple[float, float]] | None:
    """Times and bytes, in order. None if it holds something that AWS has yet to measure."""
    site = storage.site
    if storage.backing == storage_descriptor.EFS:
        metric = {"Namespace": "AWS/EFS", "MetricName": "StorageBytes"}
        dimensions = {"FileSystemId": site["server"].partition(".")[0], "StorageClass": "Total"}
    else:
        metric = {"Namespace": "AWS/S3", "MetricName": "BucketSizeBytes"}
        dimensions = {"BucketName": site["bucket"], "StorageType": "StandardStorage"}
    points = Api(site, "cloudwatch")(
        "get_metric_statistics",
        **metric,
        Dimensions=[{"Name": name, "Value": value} for name, value in dimensions.items()],
        StartTime=datetime.fromtimestamp(max(since - SIZES_LAG, now - _KEPT_FOR), UTC),
        EndTime=datetime.fromtimestamp(now, UTC),
        Period=DAY,
        Statistics=["Average"],
    )["Datapoints"]
    sizes = sorted((point["Timestamp"].timestamp(), point["Average"]) for point in points)
    if storage.backing == storage_descriptor.EFS:
        found = [] if sizes else leftovers.file_systems(site, "efs", storage.uuid)
        return sizes or [(since, each["SizeInBytes"]["Value"]) for each in found]
    if sizes and sizes[-1][0] > now - SIZES_LAG:
        return sizes
    # S3 reports nothing of a bucket that is empty.
    if Api(site, "s3")("list_object_versions", Bucket=site["bucket"], MaxKeys=1).get("Versions"):
        return sizes or None
    return [*sizes, (sizes[-1][0] + DAY, 0)] if sizes else []
