"""The resources of tpi's own provider that stand among those of pulumi-aws."""

import os
import secrets
import time
from typing import Any, cast

from tpi.clusters.activity import MAY_START
from tpi.components.plugin.kind import Kind, Values
from tpi.errors import TpiError
from tpi.formats.unknowns import UNKNOWN, has_unknowns
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, placement, preflight, price_list
from tpi.providers.aws.quote import Market, Quote, market_of
from tpi.providers.discovery import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, unless_code
from tpi.spec.cluster import ClusterSpec

PLACEMENT = "tpi:aws:Placement"
PRICES = "tpi:aws:Prices"
RECOVERY = "tpi:aws:Recovery"
NODE = "tpi:aws:Node"

BOOT_WITHIN = 1500

_LAUNCHED_WITH = ("ec2_type", "wanted_zone", "image", "purchase", "reservation", "disk_gb")


class Placement(Kind):
    """Comes before all that costs money. It only reads, so a preview does all that an update would."""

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
        same = all(state.get(key) == inputs.get(key) for key in _LAUNCHED_WITH)
        if same and inputs["workers"] <= state["workers"]:
            return {}  # With nothing to launch, it does not matter that a quota, a reservation or an image has gone.
        placed = placement.choose(cast(placement.Request, inputs), cast(placement.Earlier, state))
        return dict(placed)


class Prices(Kind):
    """AWS's prices as they were when the machines were chosen. So one that moves is no change to the stack."""

    @staticmethod
    def inputs(spec: ClusterSpec, zone: Any) -> Values:
        return {"market": market_of(spec)._asdict(), "zone": zone, "needed": price_list.needs_price(spec)}

    def foresee_new(self, inputs: Values) -> Values:
        return self.foresee({}, inputs)

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {"quote": UNKNOWN} if has_unknowns(inputs) else self.update(state, inputs)

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["market"]["region"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        quote, failures = price_list.quote(Market(**inputs["market"]), inputs["zone"])
        earlier = Quote.from_json(state["quote"]) if state.get("quote") else None
        if failures and earlier and earlier.market == quote.market and earlier.is_answered:
            quote = earlier
        if inputs["needed"]:
            price_list.require_price(quote, failures)
        return {"quote": quote.to_json(), "unanswered": bool(failures)}

    def refresh(self, state: Values) -> Values:
        """Asks again only if that failed, as it does without the permission."""
        return self.update(state, state) if state["unanswered"] else {}


class Recovery(Kind):
    """Resources of `types` depend on this, and it on what they use. So their leftovers go before they are made again,
    and before what they use is deleted."""

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["uuid"], {}

    def unfinished(self, state: Values) -> bool:
        return bool(leftovers.interrupted_types(state["stack"]) & set(state["types"]))

    def update(self, state: Values, inputs: Values) -> Values:
        self.delete(inputs)
        return {}

    def delete(self, state: Values) -> None:
        leftovers.recover(state["stack"], state["uuid"], state["site"], state["types"])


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
