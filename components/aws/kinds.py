"""The kinds of resource of tpi's own that stand among those of pulumi-aws."""

import os
import secrets
import time
from typing import TypedDict

from tpi.clusters.activity import MAY_START
from tpi.components.plugin.kind import NOT_KNOWN, Kind
from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.prices import GroupQuote
from tpi.formats.providers import Site
from tpi.formats.unknowns import has_unknowns
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, placement, price_list
from tpi.providers.aws.placement import Placed, Request
from tpi.providers.aws.quote import Market, Quote, market_of
from tpi.providers.discovery import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api
from tpi.spec.cluster import ClusterSpec

PLACEMENT = "tpi:aws:Placement"
PRICES = "tpi:aws:Prices"
RECOVERY = "tpi:aws:Recovery"
NODE = "tpi:aws:Node"

BOOT_WITHIN = 1500


class PlacementState(Request, Placed, total=False):
    controller_token: str  # The ExternalId of the login node's role.


class Placement(Kind[Request, PlacementState]):
    """Comes before all that costs money. It only reads, so a preview does all that an update would."""

    def foresee_new(self, inputs: Request) -> PlacementState | None:
        return None if has_unknowns(inputs) else _placed(inputs, placement.choose(inputs), NOT_KNOWN)

    def foresee(self, state: PlacementState, inputs: Request) -> PlacementState | None:
        if not has_unknowns(inputs):
            return self.update(state, inputs)
        return {**state, "machines": NOT_KNOWN} if inputs.get("groups") else None

    def create(self, inputs: Request) -> tuple[str, PlacementState]:
        return inputs["site"]["region"], _placed(inputs, placement.choose(inputs), secrets.token_hex(16))

    def adopt(self, inputs: Request, found: Found) -> tuple[str, PlacementState]:
        """Nothing is launched, so no quota, reservation or image is needed."""
        placed = parsing.checked(Placed, found.facts, "What was found of the cluster")
        placed |= placement.hardware(inputs, None)
        token = str(found.facts.get("controller_token") or secrets.token_hex(16))
        return inputs["site"]["region"], _placed(inputs, placed, token)

    def update(self, state: PlacementState, inputs: Request) -> PlacementState | None:
        earlier = parsing.checked(placement.Earlier, state, "The cluster's placement")
        if not placement.launching(inputs, earlier):
            return None  # With nothing to launch, it does not matter that a quota, a reservation or an image has gone.
        return _placed(inputs, placement.choose(inputs, earlier), state["controller_token"])


def _placed(inputs: Request, placed: Placed, controller_token: str) -> PlacementState:
    return {**inputs, **placed, "controller_token": controller_token}


class MarketInput(TypedDict):
    """A `Market`."""

    region: str
    ec2_type: str
    spot: bool
    zone: str


class PricesInputs(TypedDict, total=False):
    market: MarketInput
    zone: str  # The one that was chosen.
    needed: bool  # Whether a budget is counted against the price.
    group: str  # Left out for the first.


class PricesState(PricesInputs, total=False):
    quote: GroupQuote
    unanswered: bool


class Prices(Kind[PricesInputs, PricesState]):
    """AWS's prices as they were when a group's machines were chosen. So one that moves is no change to the stack."""

    @staticmethod
    def market(spec: ClusterSpec, group: str) -> MarketInput:
        region, ec2_type, spot, wanted_zone = market_of(spec, spec.group(group))
        return MarketInput(region=region, ec2_type=ec2_type, spot=spot, zone=wanted_zone)

    def foresee_new(self, inputs: PricesInputs) -> PricesState:
        return self.foresee({}, inputs)

    def foresee(self, state: PricesState, inputs: PricesInputs) -> PricesState:
        return {"quote": NOT_KNOWN} if has_unknowns(inputs) else self.update(state, inputs)

    def create(self, inputs: PricesInputs) -> tuple[str, PricesState]:
        return inputs["market"]["region"], self.update({}, inputs)

    def update(self, state: PricesState, inputs: PricesInputs) -> PricesState:
        quote, failures = price_list.quote(Market(**inputs["market"]), inputs["zone"])
        earlier = Quote.from_json(state["quote"]) if state.get("quote") else None
        if failures and earlier and earlier.market == quote.market and earlier.is_answered:
            quote = earlier
        if inputs["needed"]:
            price_list.require_price(quote, failures, inputs.get("group", FIRST_GROUP))
        return {"quote": quote.to_json(), "unanswered": bool(failures)}

    def refresh(self, state: PricesState) -> PricesState:
        """Asks again only if that failed, as it does without the permission."""
        return self.update(state, state) if state["unanswered"] else {}


class RecoveryInputs(TypedDict, total=False):
    stack: str
    uuid: str
    site: Site
    types: list[str]


class Recovery(Kind[RecoveryInputs, RecoveryInputs]):
    """Resources of `types` depend on this, and it on what they use. So their leftovers go before they are made again,
    and before what they use is deleted."""

    def create(self, inputs: RecoveryInputs) -> tuple[str, RecoveryInputs]:
        return inputs["uuid"], {}

    def unfinished(self, state: RecoveryInputs) -> bool:
        return bool(leftovers.interrupted_types(state["stack"]) & set(state["types"]))

    def update(self, state: RecoveryInputs, inputs: RecoveryInputs) -> None:
        self.delete(inputs)

    def delete(self, state: RecoveryInputs) -> None:
        leftovers.recover(state["stack"], state["uuid"], state["site"], state["types"])


def _stop_if_alone(site: Site, uuid: str, instance: str) -> None:
    """An update that refreshes a stopped cluster launches the spot workers that its stop gave up."""
    marked = [each for each in aws_api.instances(site, uuid) if aws_api.tag(each, RELEASED_TAG)]
    if any(each["State"]["Name"] == "stopped" for each in marked) and not os.environ.get(MAY_START):
        Api(site)("stop_instances", InstanceIds=[instance])


class NodeInputs(TypedDict, total=False):
    uuid: str
    site: Site
    name: str
    instance: str  # Its id.
    spot_request: str | None


class NodeState(NodeInputs, total=False):
    host_key: str


class Node(Kind[NodeInputs, NodeState]):
    """An instance that has booted, and its host key. That is empty while one that was adopted has yet to show it."""

    def create(self, inputs: NodeInputs) -> tuple[str, NodeState]:
        return inputs["name"], self.update({}, inputs)

    def adopt(self, inputs: NodeInputs, found: Found) -> tuple[str, NodeState]:
        if (name := inputs["name"]) not in found.running:
            return self.create(inputs)
        return name, {"host_key": found.host_keys.get(name, "")}

    def unfinished(self, state: NodeState) -> bool:
        return not state["host_key"]

    def foresee(self, state: NodeState, inputs: NodeInputs) -> NodeState:
        return {"host_key": NOT_KNOWN} if inputs["instance"] != state["instance"] or not state["host_key"] else {}

    def update(self, state: NodeState, inputs: NodeInputs) -> NodeState:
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

    def delete(self, state: NodeState) -> None:
        if request := state.get("spot_request"):
            leftovers.end_spot_request(state["site"], request)


def _key_since_its_start(node: NodeInputs) -> NodeState:
    for each in aws_api.instances(node["site"], node["uuid"]):
        if each["InstanceId"] == node["instance"] and each["State"]["Name"] in ("pending", "running"):
            return _await_key(node, time.time() - each["LaunchTime"].timestamp())
    return {}


def _await_key(node: NodeInputs, up_for: float) -> NodeState:
    site, instance, started = node["site"], node["instance"], time.monotonic()
    while not (key := boot.console_key(site, instance)):
        if up_for + (waited := time.monotonic() - started) > BOOT_WITHIN:
            raise TpiError(
                f"{node['name']} has not shown its host key after {BOOT_WITHIN // 60} minutes. Its image needs "
                "cloud-init, and shows the key at each boot. "
                f"See `aws ec2 get-console-output --latest --region {site['region']} --instance-id {instance}`."
            )
        time.sleep(min(10, 1 + waited / 4))
    return {"host_key": key}
