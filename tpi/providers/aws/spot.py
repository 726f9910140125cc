"""A cluster's spot requests, as an operator reaches them."""

import secrets
import time

from tpi.formats.providers import Site
from tpi.node.providers.aws import spot_requests
from tpi.node.providers.aws.spot_requests import LIVE, RELEASED_TAG, Instance, Request
from tpi.providers.aws import boot, leftovers
from tpi.remote import aws_api
from tpi.remote.aws_api import Api

_STATUS_LAGS = 180  # Seconds for which a request may still be active after its instance has stopped.


class SpotWorkers:
    def __init__(self, uuid: str, site: Site) -> None:
        self._uuid, self._site, self._ec2 = uuid, site, Api(site)

    def requests(self) -> list[Request]:
        found = self._ec2.all(
            "describe_spot_instance_requests", "SpotInstanceRequests", Filters=aws_api.tagged(self._uuid)
        )
        return [
            Request(each["SpotInstanceRequestId"], each["State"], each["Status"]["Code"])
            for each in found
            if each["Type"] == "persistent" and each["State"] in LIVE
        ]

    def instances(self) -> list[Instance]:
        return [
            Instance(
                each["InstanceId"],
                aws_api.tag(each, aws_api.NODE_TAG) or "",
                each["State"]["Name"],
                each.get("SpotInstanceRequestId"),
            )
            for each in aws_api.instances(self._site, self._uuid)
        ]

    def stop(self, instance: str) -> None:
        self._ec2("stop_instances", InstanceIds=[instance])

    def mark_released(self, instance: str) -> None:
        self._ec2("create_tags", Resources=[instance], Tags=[{"Key": RELEASED_TAG, "Value": "spot"}])

    def forget_released(self) -> None:
        for each in aws_api.instances(self._site, self._uuid):
            if aws_api.tag(each, RELEASED_TAG):
                self._ec2("delete_tags", Resources=[each["InstanceId"]], Tags=[{"Key": RELEASED_TAG}])

    def end(self, request: str) -> None:
        leftovers.end_spot_request(self._site, request)

    def interrupted(self) -> dict[str, str]:
        """For each node that only EC2 can start, its instance. A request that has yet to say is waited for."""
        deadline = time.monotonic() + _STATUS_LAGS
        while requests := {request.id: request for request in self.requests()}:
            off = {
                each: requests[each.request]
                for each in self.instances()
                if each.request in requests and each.state in ("stopping", "stopped")
            }
            settled = {each: request for each, request in off.items() if request.state != "active"}
            if settled == off or time.monotonic() > deadline:
                return {each.node: each.id for each, request in settled.items() if request.will_restart}
            time.sleep(spot_requests.LOOK_EVERY)
        return {}

    def halt_at_boot(self, instance: str, wanted: bool) -> None:
        """Have a stopped instance power itself off the next time that it boots, or no longer."""
        script = boot.with_halt(aws_api.user_data(self._site, instance), secrets.token_hex(6) if wanted else None)
        self._ec2("modify_instance_attribute", InstanceId=instance, UserData={"Value": script.encode()})
