"""A cluster's spot requests, as its login node reaches them."""

from xml.etree.ElementTree import Element

from tpi.node.providers.aws import ec2
from tpi.node.providers.aws.spot_requests import LIVE, RELEASED_TAG, Instance, Request

_REQUESTS = "{*}spotInstanceRequestSet/{*}item"


def _node_name(instance: Element) -> str:
    tags = {tag.findtext("{*}key"): tag.findtext("{*}value", "") for tag in instance.iterfind("{*}tagSet/{*}item")}
    return tags.get("tpi:node", "")


class SpotWorkers:
    """Implements `spot_requests.Ec2`."""

    def __init__(self, uuid: str) -> None:
        self._ours = {"Filter.1.Name": "tag:tpi:uuid", "Filter.1.Value.1": uuid}

    def requests(self) -> list[Request]:
        found = (
            Request(
                *(item.findtext(path, "") for path in ("{*}spotInstanceRequestId", "{*}state", "{*}status/{*}code"))
            )
            for item in ec2.call("ec2", "DescribeSpotInstanceRequests", self._ours).iterfind(_REQUESTS)
            if item.findtext("{*}type") == "persistent"
        )
        return [request for request in found if request.state in LIVE]

    def instances(self) -> list[Instance]:
        found = (
            Instance(
                item.findtext("{*}instanceId", ""),
                _node_name(item),
                item.findtext("{*}instanceState/{*}name", ""),
                item.findtext("{*}spotInstanceRequestId"),
            )
            for item in ec2.call("ec2", "DescribeInstances", self._ours).iterfind(".//{*}instancesSet/{*}item")
        )
        return [instance for instance in found if instance.state not in ("shutting-down", "terminated")]

    def stop(self, instance: str) -> None:
        ec2.call("ec2", "StopInstances", {"InstanceId.1": instance})

    def mark_released(self, instance: str) -> None:
        ec2.call("ec2", "CreateTags", {"ResourceId.1": instance, "Tag.1.Key": RELEASED_TAG, "Tag.1.Value": "spot"})

    def end(self, request: str) -> None:
        named = {"SpotInstanceRequestId.1": request}
        ec2.call("ec2", "CancelSpotInstanceRequests", named)
        reply = ec2.call("ec2", "DescribeSpotInstanceRequests", named)
        if instance := reply.findtext(_REQUESTS + "/{*}instanceId"):
            ec2.call("ec2", "TerminateInstances", {"InstanceId.1": instance})
