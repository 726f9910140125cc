"""The resources of tpi's own provider that stand among those of pulumi-aws."""

import os
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tpi.clusters.activity import MAY_START
from tpi.components.plugin import recorded
from tpi.components.plugin.kind import UNKNOWN, Kind, Values, has_unknowns
from tpi.errors import TpiError
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, preflight, pricing
from tpi.providers.found import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, unless_code
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers import ec2
from tpi.spec.quote import Market, Quote

PLACEMENT = "tpi:aws:Placement"
PRICES = "tpi:aws:Prices"
RECOVERY = "tpi:aws:Recovery"
NODE = "tpi:aws:Node"

BOOT_WITHIN = 1500

_LAUNCHED_WITH = ("ec2_type", "wanted_zone", "image", "purchase", "reservation", "disk_gb")


class Placement(Kind):
    """Comes before all that costs money. It only reads, so a preview does all that an update would."""

    @staticmethod
    def inputs(spec: ClusterSpec, site: Mapping[str, Any], zones: Iterable[str]) -> Values:
        assert spec.aws
        return {
            "site": site,
            "zones": sorted(zones),
            "wanted_zone": spec.aws.zone,
            "ec2_type": ec2.type_of(spec.instance_type),
            "workers": spec.nodes,
            "jumphost": spec.has_jumphost,
            "image": spec.image,
            **spec.aws.model_dump(include={"purchase", "reservation", "disk_gb"}),
        }

    def foresee_new(self, inputs: Values) -> Values:
        return self.foresee({}, inputs)

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {} if has_unknowns(inputs) else self.update(state, inputs)

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["site"]["region"], self.update({}, inputs) | {"controller_token": secrets.token_hex(16)}

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        """Nothing is launched, so no quota, reservation or image is needed."""
        placed = found.facts | {"machine": preflight.machine(inputs["site"], inputs["ec2_type"])}
        return inputs["site"]["region"], {"controller_token": secrets.token_hex(16)} | placed

    def update(self, state: Values, inputs: Values) -> Values:
        site, ec2_type, wanted = inputs["site"], inputs["ec2_type"], inputs.get("wanted_zone")
        same = all(state.get(key) == inputs.get(key) for key in _LAUNCHED_WITH)
        if same and inputs["workers"] <= state["workers"]:
            return {}  # With nothing to launch, it does not matter that a quota, a reservation or an image has gone.
        machine = state["machine"] if state.get("ec2_type") == ec2_type else preflight.machine(site, ec2_type)
        architecture = machine["architecture"]
        jumphosts = [ec2.JUMPHOSTS[architecture]] * inputs["jumphost"]

        counted = [(name, preflight.JUMPHOST_CPUS, False) for name in jumphosts]
        if reservation := inputs.get("reservation"):
            reserved = preflight.reserved_zone(site, reservation, inputs["purchase"], ec2_type, inputs["workers"])
            if wanted not in (None, reserved):
                raise TpiError(f"aws.zone: {reservation} is in {reserved}. Remove this key.")
            wanted = reserved
        else:
            counted += [(ec2_type, machine["cpus"], inputs["purchase"].startswith("spot"))] * inputs["workers"]
        zone = preflight.zone(site, [ec2_type, *jumphosts], inputs["zones"], wanted, state.get("zone"))
        preflight.require_quota(site, counted)

        pinned = dict(state.get("pinned_images", {}))
        if not inputs.get("image") and architecture not in pinned:
            pinned[architecture] = preflight.latest_image(site, architecture)
        image = preflight.image(site, name := inputs.get("image") or pinned[architecture])
        if image["architecture"] != architecture:
            raise TpiError(f"image: {name} is for {image['architecture']}, and {ec2_type} is {architecture}.")
        if image["disk_gb"] > inputs["disk_gb"]:
            raise TpiError(f"aws.disk_gb: {name} needs at least {image['disk_gb']}.")
        return {"machine": machine, "zone": zone, "pinned_images": pinned, "image_gb": image["disk_gb"]}


class Prices(Kind):
    """AWS's prices as they were when the machines were chosen. So one that moves is no change to the stack."""

    @staticmethod
    def inputs(spec: ClusterSpec, zone: Any) -> Values:
        assert spec.market
        needed = bool(spec.budget) and spec.price_per_node_hour is None and not spec.is_prepaid
        return {"market": spec.market._asdict(), "zone": zone, "needed": needed}

    def foresee_new(self, inputs: Values) -> Values:
        return self.foresee({}, inputs)

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {"quote": UNKNOWN} if has_unknowns(inputs) else self.update(state, inputs)

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["market"]["region"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        quote, failures = pricing.quote(Market(**inputs["market"]), inputs["zone"])
        if failures and (earlier := Quote.from_json(state.get("quote"))) and earlier.market == quote.market:
            quote = earlier if earlier.spot or earlier.on_demand else quote
        if inputs["needed"] and quote.worker is None:
            raise TpiError(
                f"budget: AWS gave no price for {quote.market.ec2_type} in {quote.market.region}, so this cluster has "
                + " ".join(["no price to count against it. Set `price_per_node_hour`.", *failures])
            )
        return {"quote": quote.to_json(), "unanswered": bool(failures)}

    def refresh(self, state: Values) -> Values:
        """Asks again only if that failed, as it does without the permission."""
        return self.update(state, state) if state["unanswered"] else {}


def _interrupted(stack: str) -> set[str]:
    """The types of pulumi-aws that a killed update was creating."""
    begun = (step["resource"]["type"] for step in recorded.earlier(stack).pending if step["type"] == "creating")
    return {name for name in begun if name.startswith("aws:")}


def recover(stack: str, uuid: str, site: Values, only: list[str] | None = None) -> None:
    """Nothing that this removes was ever finished, so none of it holds data."""
    if types := {name for name in _interrupted(stack) if only is None or name in only}:
        leftovers.remove(site, uuid, types, {item.get("id", "") for item in recorded.now(stack).resources})


class Recovery(Kind):
    """Resources of `types` depend on this, and it on what they use. So their leftovers go before they are made again,
    and before what they use is deleted."""

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["uuid"], {}

    def unfinished(self, state: Values) -> bool:
        return bool(_interrupted(state["stack"]) & set(state["types"]))

    def update(self, state: Values, inputs: Values) -> Values:
        self.delete(inputs)
        return {}

    def delete(self, state: Values) -> None:
        recover(state["stack"], state["uuid"], state["site"], state["types"])


def _stop_if_alone(site: Values, uuid: str, instance: str) -> None:
    """An update that refreshes a stopped cluster launches the spot workers that its stop gave up."""
    marked = [each for each in aws_api.instances(site, uuid) if aws_api.tag(each, RELEASED_TAG)]
    if any(each["State"]["Name"] == "stopped" for each in marked) and not os.environ.get(MAY_START):
        Api(site)("stop_instances", InstanceIds=[instance])


def console_key(site: Values, instance: str) -> str | None:
    for latest in (True, False):  # Only Nitro instances have the first, and the second lags by minutes.
        with unless_code("Unsupported", "NotFound", "RequestLimitExceeded", "Throttl"):
            console = Api(site)("get_console_output", InstanceId=instance, Latest=latest).get("Output", "")
            if key := boot.host_key(console):
                return key
    return None


class Node(Kind):
    """An instance that has booted, and its host key. That is empty while one that was adopted has yet to show it."""

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["name"], self.update({}, inputs)

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        if (name := inputs["name"]) not in found.running:
            return self.create(inputs)
        return name, {"host_key": found.host_keys.get(name, "")}

    def unfinished(self, state: Values) -> bool:
        return not state["host_key"]

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {"host_key": UNKNOWN} if inputs["instance"] != state["instance"] or not state["host_key"] else {}

    def update(self, state: Values, inputs: Values) -> Values:
        if inputs["instance"] == state.get("instance"):
            return {} if state["host_key"] else _key_since_its_start(inputs)
        self.delete(state)
        site, name, instance = inputs["site"], inputs["name"], inputs["instance"]
        same_name = (
            each for each in aws_api.instances(site, inputs["uuid"]) if aws_api.tag(each, aws_api.NODE_TAG) == name
        )
        leftovers.terminate(site, [each for each in same_name if each["InstanceId"] != instance])
        outputs = _await_key(inputs, 0)
        _stop_if_alone(site, inputs["uuid"], instance)
        return outputs

    def delete(self, state: Values) -> None:
        if request := state.get("spot_request"):
            leftovers.end_spot_request(state["site"], request)


def _key_since_its_start(node: Values) -> Values:
    instances = aws_api.instances(node["site"], node["uuid"])
    for each in (each for each in instances if each["InstanceId"] == node["instance"]):
        if each["State"]["Name"] in ("pending", "running"):
            return _await_key(node, time.time() - each["LaunchTime"].timestamp())
    return {}


def _await_key(node: Values, up_for: float) -> Values:
    site, instance, started = node["site"], node["instance"], time.monotonic()
    while not (key := console_key(site, instance)):
        if up_for + (waited := time.monotonic() - started) > BOOT_WITHIN:
            raise TpiError(
                f"{node['name']} has not shown its host key after {BOOT_WITHIN // 60} minutes. Its image needs "
                "cloud-init, and shows the key at each boot. "
                f"See `aws ec2 get-console-output --latest --region {site['region']} --instance-id {instance}`."
            )
        time.sleep(min(10, 1 + waited / 4))
    return {"host_key": key}
