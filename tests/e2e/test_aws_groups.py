"""A cluster with groups on the real Pulumi engine, against moto."""

import pytest

from tests.support.aws.cloud import REGION, Cloud
from tests.support.aws.hosts import behind
from tests.support.aws.operator import operator_in
from tests.support.client import gate, until

pytestmark = [pytest.mark.slow, pytest.mark.in_order, pytest.mark.timeout(1800)]

CIDR = "10.215.0.0/16"
SMALL = {"instance_type": "1xL40S", "aws": {"purchase": "spot", "disk_gb": 100}}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    with Cloud(folder).running() as cloud, behind(cloud, folder, CIDR):
        cloud.market.spot_prices = {("g6e.xlarge", f"{REGION}a"): 0.72}
        cloud.after_launch = lambda made: cloud.switches.update({made.id: ["nn-a", "nn-b", f"nn-{made.instance_type}"]})
        yield cloud


@pytest.fixture(scope="module")
def tpi(cloud, tmp_path_factory):
    client = operator_in(tmp_path_factory.mktemp("aws"), cloud, CIDR)
    yield client
    client.disconnect()


def machines(cloud):
    return {name: (each["InstanceType"], each["State"]["Name"]) for name, each in cloud.instances().items()}


def test_a_spot_group_joins_a_busy_cluster_and_its_jobs_pay_its_price(tpi, cloud, project):
    here = ["--region", REGION, "--ssh-from", "203.0.113.7", "--no-input"]
    tpi("cluster", "create", "1xH100", "-n", "2", "--name", "mix", *here)
    busy, before = tpi.running(project, [gate("grown")]), cloud.instances()
    tpi.edit_stack("mix", groups={"small": SMALL})
    assert "Group 'small', 1 x 1xL40S: $0.72 an hour" in tpi("cluster", "edit", "mix", "--no-input").err
    assert machines(cloud)["mix-small-n0"] == ("g6e.xlarge", "running")
    assert all(cloud.instances()[name]["InstanceId"] == each["InstanceId"] for name, each in before.items())
    assert [bool(cloud.market.of(cloud.instances()[name]["InstanceId"])) for name in ("mix-0", "mix-small-n0")] == [
        False,
        True,
    ]

    small = tpi.push(project, ["sleep 2; hostname"], instance_type="1xL40S")
    assert (tpi.finish(small)["status"], tpi.log(small)) == ("Completed", "mix-small-n0\n")
    tpi.ssh("mix", "touch grown")
    assert tpi.finish(busy)["status"] == "Completed"
    report = tpi.json("cost", "mix")
    for rows, key in ((report["groups"], "group"), (report["jobs"], "id")):
        rates = {row[key]: row["cost"] * 3600 / row["node_seconds"] for row in rows}
        names = ("base", "small") if key == "group" else (busy, small)
        assert [rates[name] for name in names] == pytest.approx([6.88, 0.72], rel=0.2)
    assert "small" in tpi("cost", "--by", "group").out
    tpi.pulumi("preview", "--stack", "mix", "--expect-no-changes")


def test_ec2s_switches_reach_slurm(tpi, cloud):
    until(lambda: "SwitchName=level1-mix-0 " in tpi.ssh("mix", "scontrol show topology 2>&1; true"), 240, 2)
    assert "Nodes=mix-0,mix-1" in tpi.ssh("mix", "scontrol show topology level1-mix-0")


def test_it_is_adopted_only_with_each_group_as_it_is(tpi, cloud):
    def rented():
        return [name for name in cloud.everything() if not name.startswith("tpi-state-")]

    before, (bucket,) = rented(), {*cloud.everything()} - {*rented()}
    cloud.client("s3").delete_object(Bucket=bucket, Key=".pulumi/stacks/tpi/mix.json")
    tpi.lose_state()
    tpi.edit_stack("mix", nodes=3, groups={"small": SMALL | {"instance_type": "1xH100"}})
    refused = tpi("state", "adopt", "--take", "--no-input", status=1).err
    assert "groups.small.instance_type: it has g6e.xlarge" in refused
    assert "nodes: it has " in refused
    tpi.edit_stack("mix", nodes=2, groups={"small": SMALL})
    tpi("state", "adopt", "--take", "--no-input")
    assert (tpi.json("cluster", "info", "mix")["status"], rented()) == ("RUNNING", before)


def test_one_group_sleeps_wakes_and_goes_without_the_other(tpi, cloud, project):
    tpi.edit_stack("mix", groups={"small": SMALL | {"idle_stop": "10s"}})
    tpi.up("mix")
    until(lambda: machines(cloud)["mix-small-n0"][1] == "stopped", 180, 1)
    assert machines(cloud)["mix-0"][1] == "running"
    assert tpi.output(project, ["hostname"], group="small") == "mix-small-n0\n"

    tpi("cluster", "edit", "mix", "--remove-group", "small", "--no-input")
    assert not [name for name in [*cloud.everything(), *cloud.instances()] if "small" in name]
    assert [row["group"] for row in tpi.json("cost", "mix")["groups"]] == ["base", "small"]
    tpi("cluster", "destroy", "mix", "--no-input")
    assert not [name for name in cloud.everything() if name.startswith(("mix", "tpi-mix", "i-", "vol-"))]
