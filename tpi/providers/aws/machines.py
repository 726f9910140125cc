"""The run-time side of an `aws` cluster: its instances, found by their tags."""

import secrets
import string
import time
from collections.abc import Sequence

from tpi import text
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import Software
from tpi.node.providers.aws import spot_requests
from tpi.node.providers.aws.ec2 import STOP_REASON_TAG
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers import reboot
from tpi.providers.aws import boot, leftovers, preflight
from tpi.providers.aws.described import Described
from tpi.providers.aws.spot import SpotWorkers
from tpi.providers.machines import Census, Machines
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, AwsError
from tpi.text import Say

STOPPED_WITHIN = 1800  # The largest machines take many minutes.
REFUSED_FOR = 300
LOOK_EVERY = 3


def powered(instances: list[Described], uuid: str, nodes: Sequence[str] = ()) -> dict[str, bool]:
    """Spot workers that a stop has given up are not lost: those among `nodes` count as off."""
    ours = [each for each in instances if aws_api.tag(each, aws_api.UUID_TAG) == uuid]
    found = {str(aws_api.tag(each, aws_api.NODE_TAG)): each["State"]["Name"] in ("pending", "running") for each in ours}
    return dict.fromkeys(nodes, False) | found if any(aws_api.tag(each, RELEASED_TAG) for each in ours) else found


class AwsCensus(Census):
    """One question for each account and region."""

    def __init__(self) -> None:
        super().__init__(AwsMachines)
        self._instances: dict[tuple[str, str], list[Described]] = {}

    def running(self, uuid: str, site: Site, nodes: Sequence[str]) -> dict[str, bool]:
        if (place := (site["account"], site["region"])) not in self._instances:
            self._instances[place] = aws_api.instances(site, None)
        return powered(self._instances[place], uuid, nodes)


class AwsMachines(Machines):
    may_release_workers = True

    def __init__(self, uuid: str, site: Site) -> None:
        self._uuid, self._site, self._ec2 = uuid, site, Api(site)

    def _instances(self, nodes: Sequence[str], *states: str) -> list[Described]:
        named = (
            each for each in aws_api.instances(self._site, self._uuid) if aws_api.tag(each, aws_api.NODE_TAG) in nodes
        )
        return [each for each in named if not states or each["State"]["Name"] in states]

    def _stopped(self, nodes: Sequence[str]) -> list[str]:
        """The ids of those that are off, once they are quite so."""
        if ids := [each["InstanceId"] for each in self._instances(nodes, "stopping", "stopped")]:
            self._ec2.wait("instance_stopped", InstanceIds=ids)
        return ids

    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        return powered(aws_api.instances(self._site, self._uuid), self._uuid, nodes)

    def hold(self, node: str) -> None:
        """One that is running needs none: its login node is stopped, and is held."""
        for instance in self._stopped([node]):
            script = boot.hold(secrets.token_hex(6), aws_api.user_data(self._site, instance)).encode()
            self._ec2("modify_instance_attribute", InstanceId=instance, UserData={"Value": script})

    def system_of(self, software: Software, *, may_fetch: bool) -> str | None:
        return preflight.image(self._site, software["image"])["system"]

    def prepare(self, software: Software) -> None:
        if software["image"]:
            preflight.image(self._site, software["image"])

    def require_stoppable(self) -> None:
        requests = self._ec2.all(
            "describe_spot_instance_requests", "SpotInstanceRequests", Filters=aws_api.tagged(self._uuid)
        )
        if any(request["Type"] == "one-time" and request["State"] == "active" for request in requests):
            raise TpiError("EC2 cannot stop one-time spot instances. Destroy the cluster, or use `purchase: spot`.")

    def stop(self, nodes: Sequence[str]) -> None:
        """EC2 refuses a whole request for one instance that it is starting, or has just interrupted."""
        started = time.monotonic()
        while on := self._instances(nodes, "pending", "running", "stopping"):
            if (waited := time.monotonic() - started) > STOPPED_WITHIN:
                raise TpiError(
                    f"{aws_api.tag(on[0], aws_api.NODE_TAG)} has not stopped after {STOPPED_WITHIN // 60} minutes."
                )
            try:
                if ids := [each["InstanceId"] for each in on if each["State"]["Name"] == "running"]:
                    self._ec2("stop_instances", InstanceIds=ids)
            except AwsError as error:
                if "Incorrect" not in error.code or waited > REFUSED_FOR:
                    raise
            time.sleep(min(LOOK_EVERY, waited))

    def start(self, nodes: Sequence[str]) -> None:
        """EC2 refuses a whole request if it lacks one machine. So each group goes apart, and the jumphost first.

        Then the homes can be reached, and the other groups used, even if EC2 has none of one group's to give.
        """
        self._stopped(nodes)
        batches: dict[tuple[bool, str], list[str]] = {}
        for each in self._instances(nodes, "stopped"):
            stem = str(aws_api.tag(each, aws_api.NODE_TAG)).rstrip(string.digits)  # What a group's names share.
            batches.setdefault((not stem.endswith("-jumphost"), stem), []).append(each["InstanceId"])
        refusals, started = [], []
        for (is_worker, _), ids in sorted(batches.items()):
            try:
                self._ec2("start_instances", InstanceIds=ids)
                started.append(ids)
            except AwsError as error:
                if not is_worker:  # Workers would bill, and be of no use.
                    raise
                refusals.append(error)
        for ids in started:
            self._ec2.wait("instance_running", InstanceIds=ids)
        if refusals:
            raise refusals[0]

    def stop_reason(self, login: str) -> str:
        return next((aws_api.tag(each, STOP_REASON_TAG) or "" for each in self._instances([login])), "")

    def reboot(self, cluster: Descriptor, node: str) -> None:
        """Never a stop and a start, which would give up the machine and wipe its NVMe disks."""
        ids = [each["InstanceId"] for each in self._instances([node])]
        if self._stopped([node]):
            self.start([node])
            return
        try:
            reboot.over_ssh(cluster, node)
        except TpiError:
            self._ec2("reboot_instances", InstanceIds=ids)

    def discard(self, node: str) -> None:
        leftovers.terminate(self._site, self._instances([node]))

    def sweep(self) -> None:
        leftovers.remove(self._site, self._uuid, leftovers.OF_A_CLUSTER)

    def keep_stopped(self, cluster: Descriptor, keep: Sequence[str], say: Say) -> None:
        workers = SpotWorkers(self._uuid, self._site)
        if gone := spot_requests.release(workers, cluster.login.name, keep):
            say(
                f"EC2 had interrupted {text.some(gone)}, and would have started them again, so they were terminated. "
                f"`tpi cluster start {cluster.id}` launches others."
            )
        if interrupted := workers.interrupted():
            if cluster.login.name in interrupted:  # No other node is there to tell it.
                workers.halt_at_boot(interrupted[cluster.login.name], True)
            say(f"EC2 has interrupted {text.some(sorted(interrupted))}. Once it starts them again, they power off.")

    def interrupted(self, cluster: Descriptor, say: Say) -> list[str]:
        workers = SpotWorkers(self._uuid, self._site)
        if not (interrupted := workers.interrupted()):
            return []
        names = sorted(interrupted)
        message = (
            f"EC2 has interrupted {text.some(names)}, and starts them again when it has capacity. "
            f"`tpi cluster replace {names[0]}` asks for another machine now."
        )
        if cluster.login.name in interrupted:
            workers.halt_at_boot(interrupted[cluster.login.name], False)
            raise TpiError(message)
        say(f"warning: {message}")
        return names

    def released(self, cluster: Descriptor) -> list[str]:
        launched = {each.node for each in SpotWorkers(self._uuid, self._site).instances()}
        return sorted({node.name for node in cluster.workers} - launched)

    def forget_released(self) -> None:
        SpotWorkers(self._uuid, self._site).forget_released()
