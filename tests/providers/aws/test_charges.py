"""What bills while nodes are off: on the login node, in a budget, and in `tpi cost`."""

import datetime
import json
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
from botocore.stub import Stubber

from tests.storage.stacks import storage_stack
from tests.support.aws.cloud import ACCOUNT, REGION
from tpi.clusters import meter_readings, standing_charges
from tpi.clusters.budget import require_unspent
from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.node.daemon import rates
from tpi.node.daemon import stop_reason as node_stop_reason
from tpi.node.daemon.updates import PendingUpdate
from tpi.node.metering import charges, uptime, usage
from tpi.node.providers.aws import ec2, reservation
from tpi.remote import aws_api
from tpi.storage import spend

NODES = [Node("c-jumphost", "", 22, "", worker=False), Node("c-0", "", 22, ""), Node("c-1", "", 22, "")]
SITE = {"region": REGION, "account": ACCOUNT}
CLUSTER = Descriptor("c", "u", "aws", NODES, SITE, charges={"disks": 1})
RESERVATION = "cr-0123456789abcdef0"
TB = 1000 * 2**30
ON_AWS = {"provider": "aws", "aws": {"region": REGION}}


def was_on(clock, node, start, end, price, **keys):
    meter = uptime.Meter(node, clock(start))
    clock(end)
    meter.note(price, on=False, **keys)


def charge_meter(booted=0):
    return rates.ChargeMeter(PendingUpdate(booted))


def note(clock, hour, **items):
    clock(hour)
    charges.note(items)


def test_disks_count_from_the_upgrade_and_through_a_stop(state, clock):
    layout.UPTIME.mkdir()
    write_json(layout.UPTIME / "c-0.json", {"format": 1, "on": False, "spans": [[clock(0), clock(1), 10]]})
    assert usage.against_budget(CLUSTER, 0, clock(5000)) == 10
    note(clock, 5000, disks=1, state=None)
    assert usage.against_budget(CLUSTER, 0, clock(5000)) == 10
    note(clock, 5100, disks=2, state=0.5)  # The login node was off in between.
    note(clock, 5110, disks=2, state=0.5)
    assert usage.against_budget(CLUSTER, 0, clock(5110)) == 10 + 100 + 25
    assert usage.against_budget(CLUSTER, clock(5090), clock(5110)) == 10 + 25
    assert usage.standing_cost(usage.meters(CLUSTER, clock(5110))).dollars is None


@pytest.mark.parametrize(("item", "counted"), [(charges.RESERVATION, 201), (charges.PREPAID, 1)])
def test_a_reservation_counts_once_used_or_not_and_a_prepaid_one_in_no_budget(state, clock, item, counted):
    note(clock, 0, **{item: 20})
    was_on(clock, "c-0", 0, 4, 10, prepaid=item == charges.PREPAID)
    was_on(clock, "c-jumphost", 0, 10, 0.1)
    note(clock, 10, **{item: 20})
    reading = usage.meters(CLUSTER, clock(10))
    assert (usage.total(reading["spans"]).dollars, usage.standing_cost(reading).dollars) == (41, 160)
    assert usage.against_budget(CLUSTER, 0, clock(10)) == counted


def test_the_past_of_a_block_counts_in_no_budget_after_an_upgrade(state, clock):
    layout.UPTIME.mkdir()
    for node, price in (("c-jumphost", 0.1), ("c-0", 55), ("c-1", 55)):
        write_json(layout.UPTIME / f"{node}.json", {"format": 1, "on": False, "spans": [[clock(0), clock(20), price]]})
    budget = {"dollars": 100, "period": "total"}
    block = replace(CLUSTER, charges={"reservation": {"id": "cr-1", "prepaid": True}}, spending={"budget": budget})
    require_unspent(block, {"why": "budget", "at": clock(20), "budget": budget})
    was_on(clock, "c-0", 30, 31, 55, prepaid=None)  # The descriptor has yet to be updated.
    assert usage.against_budget(block, 0, clock(31)) == 2
    for node in ("c-0", "c-1"):
        was_on(clock, node, 32, 33, None, prepaid=True)
    was_on(clock, "c-0", 40, 41, 10)  # On demand, once the block has ended.
    assert usage.against_budget(CLUSTER, 0, clock(41)) == 12


def test_a_gigabyte_of_storage_is_binary():
    assert charges.rate_for_size(300, 10 * 2**40) * 730 == pytest.approx(3072, rel=0.002)


def test_storage_counts_in_the_budget_and_not_as_the_clusters_own_cost(state, clock):
    note(clock, 0, **{"storage:s": 3})
    note(clock, 2, **{"storage:s": 3})
    note(clock, 2.01)  # It was detached.
    assert usage.against_budget(CLUSTER, 0, clock(9)) == pytest.approx(6.03)
    assert usage.standing_cost(usage.meters(CLUSTER, clock(9))).dollars == 0


def test_what_went_or_shrank_during_a_stop_is_not_charged_for_it(state, clock, monkeypatch):
    monkeypatch.setattr(layout, "HOLD", state / "hold")
    monkeypatch.setattr(rates, "_used_bytes", lambda _: 0)
    after = replace(CLUSTER, charges={"disks": 1, "state": {"per_tb_month": 300}})
    before = replace(after, charges=after.charges | {"disks": 4, "storage": {"s": {"per_hour": 2}}})
    charge_meter(clock(0)).note(before)
    last = usage.meters(before, clock(0)) | {"at": clock(0)}
    meter = charge_meter(clock(720))
    assert standing_charges.cost(last, None, standing_charges.ends_so_far(after, last, None, {}, [])) == 720
    layout.HOLD.touch()
    meter.note(before)  # It boots with the descriptor that it stopped with.
    layout.HOLD.unlink()
    meter.note(after)
    assert usage.against_budget(after, 0, clock(720)) == 720


RESERVED = replace(CLUSTER, charges={"reservation": {"id": RESERVATION, "prepaid": False, "per_hour": 1}})


def stop_for_ten_hours(cloud, status):
    """Gives the last reading. A reservation that has expired did so after four."""
    began, noted = round(time.time()) - 36_000, RESERVED.charges["reservation"] | {"workers": 2}
    spans = {"reservation": [[began, began, 1]]}
    write_json(layout.CHARGES, {"spans": spans, "open": ["reservation"], "reservation": noted})
    end = datetime.datetime.fromtimestamp(began + 4 * 3600, datetime.UTC)
    found = {"CapacityReservationId": RESERVATION, "State": status, "EndDate": end, "AvailableInstanceCount": 1}
    cloud.reservations = [found] if status else []
    return usage.meters(RESERVED, began) | {"at": began}


def reported(last, cluster=RESERVED, counted=None):
    ends = standing_charges.ends_so_far(cluster, last, None, {} if counted is None else counted, [])
    return pytest.approx(standing_charges.cost(last, None, ends), abs=0.1)


@pytest.mark.parametrize("has_left", [False, True])
@pytest.mark.parametrize(("status", "hours"), [("active", 10), ("expired", 4), ("cancelled", 0), (None, 0)])
def test_a_reservation_that_ended_during_a_stop_is_not_charged_for_the_rest_of_it(cloud, status, hours, has_left):
    last, cluster = stop_for_ten_hours(cloud, status), replace(CLUSTER, charges={}) if has_left else RESERVED
    assert usage.against_budget(cluster, 0, time.time()) == 0  # Not before AWS has been asked.
    charge_meter().note(cluster)
    assert usage.against_budget(cluster, 0, time.time()) == pytest.approx(hours, abs=0.1)
    assert reported(last, cluster) == (0 if has_left else hours)


@pytest.mark.parametrize("question", ["describe", "free_places"])
def test_a_stop_is_not_charged_for_a_reservation_until_aws_has_answered(cloud, question):
    stop_for_ten_hours(cloud, "expired")
    watch = charge_meter()
    with mock.patch.object(reservation, question, side_effect=TpiError("Throttled")):
        watch.note(RESERVED)
    assert usage.against_budget(RESERVED, 0, time.time()) == 0
    watch.note(replace(RESERVED))
    assert usage.against_budget(RESERVED, 0, time.time()) == pytest.approx(4, abs=0.1)


def test_a_place_that_another_cluster_has_is_not_charged(cloud):
    name = "cr-0aaaaaaaaaaaaaaa0"  # Its own, since moto keeps the metric.
    last = stop_for_ten_hours(cloud, "active")
    cloud.reservations[0]["CapacityReservationId"] = last["charges"]["reservation"]["id"] = name
    write_json(layout.CHARGES, last["charges"])
    cluster = replace(CLUSTER, charges={"reservation": last["charges"]["reservation"]})
    for days_ago, free in ((0.3, 0), (0.2, 0), (0.1, 2), (0.05, 0)):
        metric = "AWS/EC2CapacityReservations", "AvailableInstanceCount", {"CapacityReservationId": name}
        publish_size(cloud, *metric, days_ago, free)
    charge_meter().note(cluster)
    assert usage.against_budget(cluster, 0, time.time()) == pytest.approx(2.5, abs=0.1)
    assert charges.rate(charges.read(0), charges.RESERVATION) == 0.5  # One of its two places is free now.
    counted = {}
    assert [reported(last, cluster, counted) for _ in "ab"] == [2.5, 0]  # Two that are stopped.


def publish_size(cloud, namespace, name, dimensions, days_ago, size):
    datum = {"MetricName": name, "Value": size, "Timestamp": time.time() - days_ago * charges.DAY}
    datum["Dimensions"] = [{"Name": key, "Value": value} for key, value in dimensions.items()]
    cloud.client("cloudwatch").put_metric_data(Namespace=namespace, MetricData=[datum])


def test_the_login_node_follows_the_spot_price_and_the_size_of_storage(cloud, monkeypatch):
    publish_size(
        cloud, "AWS/S3", "BucketSizeBytes", {"BucketName": "big", "StorageType": "StandardStorage"}, 1, 73 * TB
    )
    monkeypatch.setattr(rates.os.path, "ismount", lambda path: path == str(layout.STATE))
    monkeypatch.setattr(rates.shutil, "disk_usage", lambda _: SimpleNamespace(used=7.3 * TB))
    cloud.market.spot_prices = {("p5.48xlarge", "us-east-1a"): 21.5, ("p5.48xlarge", "us-east-1b"): 30}
    storage = {
        "b": {"per_tb_month": 23, "bucket": "big", "region": REGION},
        "unmounted": {"per_tb_month": 300, "path": "/mnt/shared-data"},
        "fsx": {"per_hour": 0.18},
    }
    market = {"type": "p5.48xlarge", "zone": "us-east-1a"}
    table = {"disks": 1, "state": {"per_tb_month": 300}, "spot": market, "storage": storage}
    cluster = replace(CLUSTER, prices={"worker": 20, "jumphost": 0.1}, charges=table)
    assert rates.node_price(cluster, NODES[1]) == 20
    charge_meter().note(cluster)
    assert [rates.node_price(cluster, node) for node in (NODES[1], NODES[0])] == [21.5, 0.1]
    assert {item: spans[-1][2] for item, spans in charges.read(0)["spans"].items()} == {
        "disks": 1,
        "state": 3,
        "storage:b": 2.3,
        "storage:unmounted": None,
        "storage:fsx": 0.18,
    }
    table["spot"] = market | {"type": "g5.xlarge"}
    assert rates.node_price(cluster, NODES[1]) == 20


def test_a_cluster_that_stopped_itself_says_what_goes_on_billing(state, clock, monkeypatch):
    left = []
    monkeypatch.setattr(ec2, "tag", lambda *arguments: left.append(json.loads(arguments[-1])))
    for name in ("STOP_REASON", "STOPPED"):
        monkeypatch.setattr(layout, name, state / name)
    note(clock, 0, disks=1, state=0.5)
    early = usage.meters(CLUSTER, clock(0)) | {"at": clock(0)}
    note(clock, 10, disks=1, state=0.5)
    node_stop_reason.publish(CLUSTER, "teardown", "long " * 99)
    ends = standing_charges.Ends(clock(30), clock(30))
    assert standing_charges.cost(meter_readings.empty(CLUSTER), left[0], ends) == 45
    assert standing_charges.cost(early, left[0], ends, since=clock(4)) == 39


def test_storage_is_charged_at_the_rate_and_size_of_each_day(cloud):
    dimensions = {"FileSystemId": "fs-1", "StorageClass": "Total"}
    for days_ago, size in ((9, 1e15), (4, 7.3 * TB), (2, 14.6 * TB)):
        publish_size(cloud, "AWS/EFS", "StorageBytes", dimensions, days_ago, size)
    since = time.time() - 3 * charges.DAY - 60
    site = SITE | {"server": "fs-1.efs.us-east-1.amazonaws.com"}
    reading = spend.read_stack(storage_stack("data", ON_AWS, site, [{"since": since, "per_tb_month": 300}]), [])
    assert [span[2] for span in reading["spans"]] == [3, 6]
    assert usage.amount_within(reading["spans"]).dollars == pytest.approx(24 * 3 + 48 * 6, rel=0.01)


def test_a_bucket_that_has_not_been_measured_is_unknown_unless_it_is_empty(cloud):
    s3, warnings = cloud.client("s3", "eu-west-1"), []
    s3.create_bucket(Bucket="new", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    site, rate = {"region": "eu-west-1", "bucket": "new"}, {"since": time.time() - 60, "per_tb_month": 23}
    stack = storage_stack("new", ON_AWS | {"type": "object"}, site, [rate])
    with Stubber(aws_api._client("cloudwatch", "eu-west-1")) as stubber:  # moto measures a bucket at once.
        for expected in (0, None):
            stubber.add_response("get_metric_statistics", {"Datapoints": []})
            assert usage.amount_within(spend.read_stack(stack, warnings)["spans"]).dollars == expected
            s3.put_object(Bucket="new", Key="a", Body=b"a")
    assert warnings == ["The size of 'new' is not known, nor is its cost: AWS measures it once a day."]


def with_groups(**keys):
    """`CLUSTER` with one node in each of the groups `small` and `cpu`."""
    others = {name: {"instance_type": "1xL40S"} for name in ("small", "cpu")}
    nodes = [*NODES, *(Node(f"c-{name}-n0", "", 22, "", group=name) for name in others)]
    return replace(CLUSTER, nodes=nodes, groups=others, **keys)


def test_each_spot_group_follows_its_own_market(cloud):
    cloud.market.spot_prices = {("g6e.xlarge", "us-east-1a"): 0.6, ("c7i.8xlarge", "us-east-1a"): 0.4}
    markets = {"small": "g6e.xlarge", "cpu": "c7i.8xlarge"}
    spot = {group: {"spot": {"type": name, "zone": "us-east-1a"}} for group, name in markets.items()}
    cluster = with_groups(prices={"worker": 55, "groups": {"small": 1, "cpu": 2}}, charges={"groups": spot})
    assert [rates.node_price(cluster, node) for node in cluster.workers] == [55, 55, 1, 2]
    charge_meter().note(cluster)
    assert [rates.node_price(cluster, node) for node in cluster.workers] == [55, 55, 0.6, 0.4]


def test_a_node_is_metered_only_at_its_own_groups_price(state, clock):
    before = replace(CLUSTER, prices={"worker": 55})
    block = {"groups": {"small": {"reservation": {"id": RESERVATION, "prepaid": True}}}}
    during = with_groups(prices={"worker": 55, "groups": {"small": 1, "cpu": 2}}, charges=block)
    meters = [rates.NodeMeter(name, before, clock(0)) for name in ("c-cpu-n0", "c-small-n0")]
    for hour, cluster in enumerate((before, during, before), 1):  # It boots before it is listed, and outlasts that.
        clock(hour)
        for meter in meters:
            meter.note(cluster)
    reading = usage.meters(before, clock(3))
    assert {group: usage.total(spans).dollars for group, spans in usage.by_group(reading).items()} == {
        "cpu": 6,
        "small": 3,
    }
    assert usage.against_budget(before, 0, clock(3)) == 6


def test_a_reservation_is_used_only_by_its_own_groups_workers(state, clock):
    note(clock, 0, **{"reservation": 20, "reservation:small": 2, "prepaid:cpu": 1})
    was_on(clock, "c-0", 0, 4, 10)
    was_on(clock, "c-small-n0", 0, 10, 2, group="small")
    was_on(clock, "c-other-n0", 0, 10, 7, group="other")
    note(clock, 10, **{"reservation": 20, "reservation:small": 2, "prepaid:cpu": 1})
    reading = usage.meters(CLUSTER, clock(10))
    assert usage.standing_cost(reading).dollars == (200 - 40) + 0 + 10
    assert usage.against_budget(CLUSTER, 0, clock(10)) == 200 + 20 + 70
    assert usage.standing_rates(reading["charges"]) == [0, 23]


def test_the_reservations_of_two_groups_each_bill_until_their_own_end(cloud, monkeypatch):
    ids, began = {"small": "cr-0bbbbbbbbbbbbbbb0", "cpu": "cr-0ccccccccccccccc0"}, time.time() - 36_000
    reserved = {"small": {"per_hour": 3}, "cpu": {"per_hour": 1}}
    billed = {group: {"reservation": {"id": ids[group], "prepaid": False, **reserved[group]}} for group in ids}
    cluster = with_groups(charges={"groups": billed})
    cloud.reservations = [
        {"CapacityReservationId": name, "State": "active", "AvailableInstanceCount": 1} for name in ids.values()
    ]
    with monkeypatch.context() as earlier:
        earlier.setattr(charges, "time", SimpleNamespace(time=lambda: began))
        charge_meter().note(cluster)
    last = usage.meters(cluster, began) | {"at": began}
    end = datetime.datetime.fromtimestamp(began + 4 * 3600, datetime.UTC)
    cloud.reservations[0] |= {"State": "expired", "EndDate": end}
    assert reported(last, cluster) == 3 * 4 + 1 * 10
    charge_meter().note(cluster)
    assert usage.against_budget(cluster, 0, time.time()) == pytest.approx(22, abs=0.1)
    assert charges.read(0)["open"] == ["reservation:cpu"]
