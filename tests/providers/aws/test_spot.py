"""A stopped cluster stays stopped, whatever EC2 had done to its spot workers."""

import fnmatch
import json
import secrets
import subprocess
from unittest import mock

import pytest

from tests.support.aws import programs
from tests.support.aws.cloud import ACCOUNT, REGION
from tests.support.aws.programs import KEY
from tests.support.client import REPOSITORY
from tests.support.records import descriptor
from tpi import providers
from tpi.clusters import activity
from tpi.components.aws import kinds
from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import layout, resource_types
from tpi.formats.descriptor import Descriptor, Node
from tpi.lifecycle import power, updates
from tpi.node import slurm
from tpi.node.daemon import auto_stop, power_control, stop_requests
from tpi.node.daemon.updates import PendingUpdate
from tpi.node.metering import uptime
from tpi.node.providers import registry
from tpi.providers.aws import boot
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

SITE = {"region": REGION, "account": ACCOUNT}
EC2 = aws_api.Api(SITE)
BUCKET = {"type": "object", "read_only": False}


def launch(cloud, uuid, name, is_spot):
    ec2, tags = EC2.client, [{"Key": aws_api.UUID_TAG, "Value": uuid}]
    subnet = ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    data = {
        "NetworkInterfaces": [{"DeviceIndex": 0, "InterfaceType": "interface", "SubnetId": subnet}],
        "TagSpecifications": [{"ResourceType": "spot-instances-request", "Tags": tags}],
    }
    if is_spot:
        data["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "persistent"}}
    template = ec2.create_launch_template(LaunchTemplateName=secrets.token_hex(8), LaunchTemplateData=data)
    (instance,) = ec2.run_instances(
        LaunchTemplate={"LaunchTemplateId": template["LaunchTemplate"]["LaunchTemplateId"], "Version": "1"},
        ImageId=cloud.image,
        InstanceType="g5.xlarge",
        UserData="#!/bin/sh\nfirst boot\n",
        MinCount=1,
        MaxCount=1,
    )["Instances"]
    if name:
        ec2.create_tags(Resources=[instance["InstanceId"]], Tags=[*tags, {"Key": aws_api.NODE_TAG, "Value": name}])
    return instance["InstanceId"]


def rent(cloud, *names, mounts=()):
    """A cluster whose workers are spot, and the instance of each node."""
    uuid = secrets.token_hex(8)
    nodes = [Node(name, "", 22, "", worker=name != "c-jumphost") for name in names]
    ids = {node.name: launch(cloud, uuid, node.name, node.worker) for node in nodes}
    return Descriptor("c", uuid, "aws", nodes, SITE, mounts=list(mounts)), ids


def states(ids):
    found = EC2.client.describe_instances(InstanceIds=list(ids.values()))["Reservations"]
    by_id = {each["InstanceId"]: each["State"]["Name"] for group in found for each in group["Instances"]}
    return [by_id[instance] for instance in ids.values()]


def by_operator(cluster, keep=()):
    providers.machines_of(cluster).stop([node.name for node in cluster.workers])
    providers.machines_of(cluster).keep_stopped(cluster, list(keep), print)


def by_itself(cluster, keep=()):
    registry.for_cluster(cluster).switch_off([node.name for node in cluster.workers])
    registry.for_cluster(cluster).keep_workers_off(keep)


@pytest.fixture(params=[by_operator, by_itself])
def stop(request, state, monkeypatch):
    monkeypatch.setattr(layout, "POWER", state / "power")
    return request.param


@pytest.mark.parametrize("request_state", ["disabled", "open"])
def test_only_an_interrupted_worker_is_given_up_and_it_counts_as_off(cloud, stop, request_state):
    cluster, ids = rent(cloud, "c-jumphost", "c-0", "c-1", "c-2")
    _, strangers = rent(cloud, "d-0")
    for instance in (ids["c-1"], ids["c-2"], strangers["d-0"]):
        cloud.interrupt(instance, request_state)
    stop(cluster, keep=["c-2"])  # It has files to upload.
    assert states(ids | strangers) == ["running", "stopped", "terminated", "stopped", "stopped"]
    assert cloud.market.of(ids["c-1"])["State"] == "cancelled"
    assert providers.machines_of(cluster).running(list(ids)) == dict.fromkeys(ids, False) | {"c-jumphost": True}
    assert (
        providers.machines_of(cluster).released(cluster),
        providers.machines_of(cluster).interrupted(cluster, print),
    ) == (["c-1"], ["c-2"])
    providers.machines_of(cluster).forget_released()
    assert "c-1" not in providers.machines_of(cluster).running(list(ids))


def test_an_interruption_in_the_middle_of_the_stop_leaves_no_worker_on(cloud, stop):
    cluster, ids = rent(cloud, "c-jumphost", "c-0", "c-1")
    cloud.market.before_stop = lambda instance: instance == ids["c-1"] and cloud.interrupt(instance)
    stop(cluster)
    assert states(ids) == ["running", "stopped", "terminated"]


def test_a_replacement_without_tags_is_found_through_its_request(cloud, stop):
    cluster, ids = rent(cloud, "c-jumphost", "c-0")
    EC2.client.terminate_instances(InstanceIds=[ids["c-0"]])
    cloud.market.of(ids["c-0"])["InstanceId"] = ids["c-0"] = launch(cloud, "", None, is_spot=False)
    stop(cluster)
    assert states(ids) == ["running", "terminated"]


def test_a_worker_that_an_update_launches_for_a_stopped_cluster_is_stopped_too(cloud, monkeypatch):
    cluster, ids = rent(cloud, "c-jumphost", "c-0")
    cloud.interrupt(ids["c-0"])
    by_operator(cluster)
    providers.machines_of(cluster).stop(["c-jumphost"])
    ids["c-0"] = launch(cloud, cluster.uuid, "c-0", is_spot=True)
    monkeypatch.setattr(cloud, "hosts", mock.Mock(console=lambda _: f"{boot.MARK} {KEY} end"))
    kinds.Node().create({"site": SITE, "uuid": cluster.uuid, "name": "c-0", "instance": ids["c-0"]})
    assert states(ids) == ["stopped", "stopped"]


@pytest.mark.parametrize("interrupted", [True, False])
def test_an_order_to_stop_that_fell_due_while_ec2_had_the_only_node_still_holds(state, monkeypatch, interrupted):
    for name in ("STOP_REQUESTS", "WAS_INTERRUPTED"):
        monkeypatch.setattr(layout, name, state / name)
    monkeypatch.setattr(layout, "KEYS", state)
    monkeypatch.setattr(auto_stop, "_BOOT_HANDLED", state / "begun")
    write_json(layout.STOP_REQUESTS, stop_requests.read() | {"stop": {"at": 50, "user": "ada"}})
    if interrupted:
        layout.WAS_INTERRUPTED.touch()
    auto_stop.AutoStop(100, PendingUpdate(100), print)._handle_boot(descriptor())
    assert (bool(stop_requests.read()["stop"]), layout.WAS_INTERRUPTED.exists()) == (interrupted, False)


@pytest.mark.parametrize(
    ("verb", "edit", "starting", "forgotten"),
    [
        ("destroy", {}, False, ["c-0", "c-2"]),
        ("up", {"nodes": 2}, False, ["c-2"]),
        ("up", {"instance_type": "8xH200"}, True, ["c-0", "c-2"]),
        ("up", {"instance_type": "8xH200"}, False, []),  # The guard refuses this.
        ("up", {"budget": 9}, False, []),  # Or it would rent machines.
    ],
)
def test_pulumi_is_not_left_to_delete_a_worker_that_was_given_up(
    cloud, tmp_path, monkeypatch, verb, edit, starting, forgotten
):
    cluster, ids = rent(cloud, "c-jumphost", "c-0", "c-1", "c-2")
    for node in ("c-0", "c-2"):
        cloud.interrupt(ids[node])
    by_operator(cluster)
    providers.machines_of(cluster).stop(["c-jumphost"])
    values = programs.cluster(instance_type="8xH100", nodes=3, aws={"purchase": "spot"}).spec
    shapes = providers.get("aws").node_shapes("c", validate(ClusterSpec, values, ""))
    identity = {"provider": "aws", "site": SITE, "uuid": cluster.uuid, "nodes": shapes}
    recorded = [{"type": "aws:ec2/instance:Instance", "urn": f"urn::{node}", "id": ids[node]} for node in ids]
    stack = stacks.Stack("c", True, [{"type": resource_types.IDENTITY, "outputs": identity}, *recorded])
    workspace, engine = Workspace.create(tmp_path / "gpu"), mock.Mock()
    workspace.stack_file("c").parent.mkdir(exist_ok=True)
    workspace.stack_file("c").write_text(json.dumps({"config": {"tpi:cluster": values | edit}}))
    monkeypatch.setattr(stacks, "read", lambda *_, **__: {"c": stack})
    monkeypatch.setattr(updates, "Engine", lambda *_, **__: engine)
    getattr(updates, verb)(workspace, "c", print, variables={activity.MAY_START: "c"} if starting else {})
    *refreshes, last = engine.method_calls
    targets = [word for call in refreshes for word in call.args if word.startswith("--target=")]
    assert (targets, last.args[0]) == ([f"--target=urn::{node}" for node in forgotten], verb)


def test_a_worker_is_kept_unless_the_login_node_says_that_it_has_nothing_to_upload():
    cluster = Descriptor("c", "u", "aws", [Node("c-jumphost", "", 22, ""), Node("c-0", "", 22, "")], SITE)
    assert power._with_uploads(cluster, login_is_on=False) == []
    cluster.mounts.append(BUCKET)
    assert "c-0" in power._with_uploads(cluster, login_is_on=False)


def test_an_only_node_keeps_its_disk_and_halts_once_unless_it_is_started_meanwhile(cloud, tmp_path):
    def boot_once():
        script = aws_api.user_data(SITE, ids["c-0"]).replace(str(layout.HOLD), "held").replace(str(layout.STAMPS), ".")
        fake = 'systemctl() { echo "$1"; }\n'
        return subprocess.run(["sh", "-ec", fake + script], cwd=tmp_path, capture_output=True, check=True).stdout

    cluster, ids = rent(cloud, "c-0")
    cloud.interrupt(ids["c-0"])
    by_operator(cluster)
    providers.machines_of(cluster).hold("c-0")
    assert states(ids) == ["stopped"]
    (stamp := tmp_path / layout.WAS_INTERRUPTED.name).touch()
    assert (boot_once(), boot_once(), (tmp_path / "held").exists()) == (b"poweroff\n", b"", True)
    assert not stamp.exists()  # Or an order to stop that has passed would undo the next start.

    by_operator(cluster)
    with pytest.raises(TpiError, match="starts them again when it has capacity"):
        providers.machines_of(cluster).interrupted(cluster, print)
    assert boot_once() == b""
    assert str(layout.HOLD) in aws_api.user_data(SITE, ids["c-0"])
    assert "first boot" not in boot.with_halt("#!/bin/sh\nfirst boot\n", "token")


@pytest.mark.parametrize(
    ("login_last_on", "hour", "slurm_answers", "halts"),
    [
        (1, 2.1, False, True),
        (1, 2.01, False, False),  # The login node may be booting too.
        (2.05, 2.5, False, False),  # It has failed, and this worker may have jobs.
        (1, 2.1, True, False),  # Only its daemon is down.
        (None, 2.1, False, False),  # The cluster is being made.
    ],
)
def test_a_worker_that_boots_in_a_stopped_cluster_halts(
    state, clock, monkeypatch, login_last_on, hour, slurm_answers, halts
):
    def sinfo(*_):
        if not slurm_answers:
            raise slurm.SlurmError("no answer")

    monkeypatch.setattr(slurm, "call", sinfo)
    for name in ("POWER", "STOPPED"):
        monkeypatch.setattr(layout, name, state / name)
    watch = power_control.HaltWatch("c-0", booted=clock(2))
    if login_last_on:
        meter = uptime.Meter("c-jumphost", clock(0))
        clock(login_last_on)
        meter.note(0.1, on=False)
    clock(hour)
    assert watch.is_due("c-jumphost") == halts


def allowed(action, context):
    """Whether the operator's policy allows this on an instance, as IAM decides it for the operators that it uses."""
    instance = f"arn:aws:ec2:{REGION}:{ACCOUNT}:instance/i-1"

    def matches(value, patterns):
        return any(fnmatch.fnmatchcase(value, each) for each in ([patterns] if isinstance(patterns, str) else patterns))

    def holds(operator, key, value):
        return (key not in context) == (value == "true") if operator == "Null" else matches(context.get(key, ""), value)

    return any(
        matches(action, each["Action"])
        and (matches(instance, each["Resource"]) if "Resource" in each else not matches(instance, each["NotResource"]))
        and all(holds(name, *pair) for name, pairs in each.get("Condition", {}).items() for pair in pairs.items())
        for each in json.loads((REPOSITORY / "examples/aws/operator-policy.json").read_text())["Statement"]
    )


def test_the_operator_may_end_an_untagged_replacement_and_neither_end_nor_tag_a_strangers_instance():
    profile = f"arn:aws:iam::{ACCOUNT}:instance-profile"
    assert allowed("ec2:TerminateInstances", {"ec2:InstanceProfile": f"{profile}/tpi/u-1/c-node"})
    assert allowed("ec2:CreateTags", {"ec2:CreateAction": "RunInstances"})
    assert allowed("ec2:CreateTags", {"aws:ResourceTag/tpi:uuid": "u-1"})
    for stranger in ({}, {"ec2:InstanceProfile": f"{profile}/web"}, {"ec2:InstanceProfile": f"{profile}/tpi-web"}):
        for action in ("TerminateInstances", "StopInstances", "CreateTags", "AssociateIamInstanceProfile"):
            assert not allowed(f"ec2:{action}", stranger)
