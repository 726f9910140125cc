"""Asking AWS for prices, and what estimates and limits make of its answers."""

import pytest
from botocore.stub import Stubber

from tests.support.aws import programs
from tests.support.aws.market import product
from tests.support.aws.mocks import one, register
from tpi import policy, providers
from tpi.components.aws.kinds import Prices
from tpi.errors import TpiError
from tpi.lifecycle import cost_estimate
from tpi.providers import pricing
from tpi.providers.aws import price_list
from tpi.providers.aws.pricing import AwsPricing
from tpi.providers.aws.quote import Quote
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.policy import Policy
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec

DISKS = (500 * 0.08 + 3.65) / 730  # Of two workers and a jumphost, with its address.
BLOCK = {"purchase": "capacity-block", "reservation": "cr-0123456789abcdef0"}


def spec(instance_type="8xH100", aws=None, **keys):
    return validate(ClusterSpec, programs.cluster(instance_type=instance_type, aws=aws, **keys).spec, "file")


def asked(cluster, zone):
    """The inputs of the first group's prices."""
    needed = price_list.needs_price(cluster, cluster.group("base"))
    return {"market": Prices.market(cluster, "base"), "zone": zone, "needed": needed}


def estimate(cluster):
    return providers.price(cluster, cost_estimate.quote(cluster))


def test_the_price_list_is_asked_in_its_own_region_for_plain_linux_in_the_clusters(cloud):
    wanted = {
        "regionCode": "eu-north-1",
        "instanceType": "p5e.48xlarge",
        "operatingSystem": "Linux",
        "preInstalledSw": "NA",
        "licenseModel": "No License required",
        "tenancy": "Shared",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    request = {"ServiceCode": "AmazonEC2", "Filters": filters}
    with Stubber(aws_api._client("pricing", "us-east-1")) as stubber:
        stubber.add_response("get_products", {"PriceList": [product(0)], "NextToken": "2"}, request)
        stubber.add_response("get_products", {"PriceList": [product(39.8)]}, request | {"NextToken": "2"})
        stubber.add_response("get_products", {"PriceList": [product(0)]}, request)
        assert [price_list.on_demand("eu-north-1", "p5e.48xlarge") for _ in range(2)] == [39.8, None]


def test_an_estimate_counts_disks_and_asks_only_for_what_the_catalog_lacks(cloud):
    cloud.market.list_prices = {
        ("us-east-1", "p4d.24xlarge"): 22,
        ("eu-west-2", "p5.48xlarge"): 70,
        ("eu-west-2", "m7i.large"): 0.12,
    }
    cloud.calls.clear()
    assert (estimate(spec()).per_hour, cloud.calls) == (pytest.approx(2 * 55.04 + 0.1008 + DISKS), [])
    assert estimate(spec("p4d.24xlarge")).per_hour == pytest.approx(44.1008 + DISKS)
    assert estimate(spec(aws={"region": "eu-west-2"})).per_hour == pytest.approx(140.12 + DISKS)
    assert estimate(spec("g6.xlarge")) == pricing.Price(None, pricing.UNKNOWN)
    assert "unknown. AWS gave no price for g6.xlarge" in cost_estimate.cost(spec("g6.xlarge"))


def test_spot_is_priced_as_spot_and_limited_as_on_demand(cloud):
    cloud.market.spot_prices = {("p5.48xlarge", "us-east-1a"): 20, ("p5.48xlarge", "us-east-1b"): 30}
    anywhere, here = spec(aws={"purchase": "spot"}), spec(aws={"purchase": "spot", "zone": "us-east-1a"})
    assert estimate(anywhere)[:2] == (pytest.approx(60.1008 + DISKS), pricing.SPOT)
    assert estimate(here).per_hour == pytest.approx(40.1008 + DISKS)
    assert (
        policy.counted_cost(here)
        == policy.counted_cost(spec())
        == providers.price(spec(), cost_estimate.quote(here)).per_hour
    )
    assert "Spot costs at most the on-demand price" in cost_estimate.cost(spec("8xH200", {"purchase": "spot"}))


def test_a_stack_keeps_its_quote_while_prices_move(cloud):
    cloud.market.spot_prices = {("p5.48xlarge", "us-east-1a"): 20, ("p5.48xlarge", "us-east-1b"): 30}
    inputs = asked(spec(aws={"purchase": "spot"}), "us-east-1a")
    state = inputs | Prices().create(inputs)[1]
    assert Quote.from_json(state["quote"]).worker == 20
    cloud.market.spot_prices["p5.48xlarge", "us-east-1a"] = 25
    assert (Prices().unfinished(state), Prices().refresh(state)) == (False, {})
    assert asked(spec(aws={"purchase": "spot"}, nodes=8), "us-east-1a") == inputs


def test_without_the_permission_only_a_budget_is_refused_and_a_refresh_asks_again(cloud):
    cloud.market.list_prices = None
    inputs = asked(spec("g5.xlarge"), "us-east-1a")
    state = inputs | Prices().create(inputs)[1]
    assert Quote.from_json(state["quote"]).worker is None
    assert "Not allowed: pricing:GetProducts" in cost_estimate.cost(spec("g5.xlarge"))
    with pytest.raises(TpiError, match=r"no price to count against it.*Not allowed"):
        Prices().foresee_new(asked(spec("g5.xlarge", budget=10), "us-east-1a"))
    for priced in (
        spec(budget=10),
        spec("g5.xlarge", budget=10, price_per_node_hour=1),
        spec("p5e.48xlarge", BLOCK, budget=10),
    ):
        Prices().create(asked(priced, "us-east-1a"))
    cloud.market.list_prices = {("us-east-1", "g5.xlarge"): 1.006}
    assert Quote.from_json(Prices().refresh(state)["quote"]).worker == 1.006


def test_prices_reach_the_descriptor_and_no_nodes_configuration():
    made = register(programs.cluster(instance_type="8xH100", aws=BLOCK, price_per_node_hour=55.04))
    descriptor = one(made, "ClusterConfig").inputs["descriptor"]
    assert descriptor["price_per_hour"] == 110.1808
    assert descriptor["charges"] == {
        "disks": round(DISKS, 6),
        "state": {"per_tb_month": 300},
        "reservation": {"id": BLOCK["reservation"], "prepaid": True, "per_hour": 110.08},
    }
    assert "55.04" not in str(one(made, "NodeConfig", "c-0").inputs)


def test_a_stacks_own_price_is_not_overruled_by_the_spot_market():
    assert "spot" in AwsPricing().charges(spec(aws={"purchase": "spot"}), None, "us-east-1a")
    assert "spot" not in AwsPricing().charges(spec(aws={"purchase": "spot"}, price_per_node_hour=9), None, "us-east-1a")


def test_a_block_has_no_price_but_the_stacks_and_is_limited_as_on_demand(cloud):
    block = spec(aws=BLOCK)
    assert (estimate(block), AwsPricing().node_prices(block)["worker"]) == (pricing.Price(None, pricing.UNKNOWN), None)
    assert "unknown. tpi cannot ask what a Capacity Block cost." in cost_estimate.cost(block)
    priced = spec(aws=BLOCK, price_per_node_hour=30)
    assert estimate(priced)[:2] == (pytest.approx(60.1008 + DISKS), pricing.STACK)
    assert policy.counted_cost(block) == policy.counted_cost(priced) == policy.counted_cost(spec())
    for cluster, most, is_refused in (
        (block, 111, False),
        (block, 110, True),
        (spec("p5e.48xlarge", BLOCK), 999, True),
    ):
        assert (
            bool(policy.broken_by(validate(Policy, {"max_stack_cost_per_hour": most}, "file"), "c", cluster))
            == is_refused
        )


@pytest.mark.parametrize("region", ["us-east-1", "sa-east-1"])
def test_an_estimate_says_when_it_has_another_regions_rates(cloud, region):
    on_aws = {"provider": "aws", "aws": {"region": region}}
    storage = [validate(StorageSpec, on_aws | {"type": kind}, "file") for kind in ("shared", "object")]
    for each in (spec(aws={"region": region}), *storage):
        assert ("priced as in us-east-1, and may cost more in" in cost_estimate.cost(each)) == (region != "us-east-1")
    assert "us-east-1" not in cost_estimate.cost(validate(StorageSpec, on_aws | {"price_per_tb_month": 9}, "file"))


def test_each_group_has_its_own_price_and_keeps_it_when_another_comes(cloud):
    cloud.market.spot_prices = {("g6e.xlarge", "us-east-1a"): 0.5}
    small = {"small": {"instance_type": "1xL40S", "nodes": 4, "aws": {"purchase": "spot"}}}
    mixed, disks = spec(groups=small), DISKS + 4 * 200 * 0.08 / 730
    assert estimate(mixed)[:2] == (pytest.approx(2 * 55.04 + 4 * 0.5 + 0.1008 + disks), pricing.MIXED)
    assert policy.counted_cost(mixed) == pytest.approx(2 * 55.04 + 4 * 1.861 + 0.1008 + disks)
    headline, *groups, caveats = cost_estimate.cost(mixed).splitlines()
    assert headline.startswith("Cost for 2 x p5.48xlarge, 4 x g6e.xlarge and a jumphost: $112.33 an hour")
    assert groups == [
        "  Group 'base', 2 x 8xH100: $110.08 an hour, $80,358.40 a month (list price).",
        "  Group 'small', 4 x 1xL40S: $2.00 an hour, $1,460.00 a month (spot price).",
    ]
    assert "Group 'small': The spot price moves" in caveats

    pinned = cost_estimate.quote(mixed)
    cloud.market.spot_prices["g6e.xlarge", "us-east-1a"] = 0.9
    price_list.quote_once.cache_clear()
    grown = spec(groups=small | {"later": small["small"]})
    assert AwsPricing().node_prices(grown, AwsPricing().quote(grown, pinned))["groups"] == {"small": 0.5, "later": 0.9}


def test_a_group_with_no_price_is_never_taken_for_free(cloud):
    unknown = {"x": {"instance_type": "g6.xlarge"}}
    price = estimate(spec(groups=unknown))
    assert price.per_hour == pytest.approx(110.26, abs=0.01)
    assert "without the unpriced nodes of x" in str(price)
    said = cost_estimate.cost(spec(groups=unknown))
    assert "2 x 8xH100: $110.08 an hour" in said
    assert "AWS gave no price for g6.xlarge. `groups.x.price_per_node_hour` gives it one." in said
    with pytest.raises(TpiError, match=r"budget: AWS gave no price .* Set `groups.x.price_per_node_hour`"):
        providers.get("aws").preflight([spec(groups=unknown, budget=10)], None)
