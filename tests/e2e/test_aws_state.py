"""Where the state of `aws` stacks goes, and adopting them without it, against moto."""

import os
import shutil
import signal
import threading

import pytest

from tests.support import releases
from tests.support.aws.cloud import ACCOUNT, REGION, Cloud
from tests.support.aws.hosts import behind
from tests.support.aws.operator import NETWORK, operator_in
from tests.support.client import Client, gate, git, until, write_files

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

HERE = ["--region", REGION, "--no-input"]
CIDR = "10.214.0.0/16"
BORROWED = ["storage", "create", "--provider", "aws", "--existing", "--name", "theirs", *HERE]


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud").running() as cloud:
        yield cloud


@pytest.fixture
def tpi(cloud, tmp_path):
    client = operator_in(tmp_path / "first", cloud, CIDR)
    yield client
    client.disconnect()


@pytest.fixture(params=releases.RELEASES)
def old(tpi, request):
    return tpi.but(PYTHONPATH=releases.source(request.param))


def state_buckets(cloud):
    return [name for name in cloud.everything() if name.startswith(f"tpi-state-{ACCOUNT}-")]


def rented(cloud):
    return sorted({*cloud.everything()} - {*state_buckets(cloud)})


def test_the_first_aws_stack_brings_a_bucket_that_clones_share_and_other_workspaces_do_not(tpi, cloud, tmp_path):
    s3 = cloud.client("s3")
    s3.create_bucket(Bucket="theirs")
    tpi.cwd.joinpath(f"stacks/Pulumi.{NETWORK}.yaml").unlink()
    tpi(*BORROWED, "--dry-run")
    tpi(*BORROWED, "--no-apply")
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"], ["clone", ".", tmp_path / "clone"]):
        git(tpi.cwd, *command)
    tpi("plan")
    tpi.pulumi("stack", "init", "theirs")
    assert "`tpi init --backend local` keeps" in tpi.up("theirs", status=1).text
    assert state_buckets(cloud) == []

    assert "state will go to a private, versioned S3 bucket" in tpi("apply", "--no-input").err
    (bucket,) = state_buckets(cloud)
    assert f"url: s3://{bucket}?region={REGION}" in (tpi.cwd / "Pulumi.yaml").read_text()
    assert s3.get_bucket_versioning(Bucket=bucket)["Status"] == "Enabled"
    assert all(s3.get_public_access_block(Bucket=bucket)["PublicAccessBlockConfiguration"].values())
    tpi.pulumi("preview", "--stack", "theirs", "--expect-no-changes")

    clone = Client(tmp_path / "second", tmp_path / "clone", **tpi.variables)  # It has not pulled Pulumi.yaml.
    assert "Another clone of this workspace has made 'theirs'" in clone(*BORROWED, status=1).err
    assert clone.json("storage", "info", "theirs")["uuid"] == tpi.json("storage", "info", "theirs")["uuid"]

    other = operator_in(tmp_path / "other", cloud, CIDR)
    other("init", "--backend", "local")
    assert "on this machine alone" in other(*BORROWED).err
    assert state_buckets(cloud) == [bucket]
    other("state", "move", "--no-input")
    assert len(state_buckets(cloud)) == 2
    other.lose_state()
    assert other.json("storage", "info", "theirs")["status"] == "READY"
    other.disconnect()


def test_storage_and_its_network_are_imported_and_another_workspaces_are_left_alone(tpi, old, cloud, project, tmp_path):
    bucket = old.start(
        "storage", "create", "--provider", "aws", "--replicate-to", "eu-west-1", "--name", "models", *HERE
    )
    old("storage", "create", "--provider", "aws", "--name", "data", "--deletion-protection", *HERE)
    assert bucket.wait() == 0, bucket.stderr.read().decode()
    old("storage", "cp", write_files(project, {"weights": "1"}), "models:")
    assert "replace" not in tpi.up(NETWORK).out  # Plain Pulumi goes on working in the folder.
    uuids = {each["id"]: each["uuid"] for kind in ("storage", "network") for each in tpi.json(kind, "list")}
    before = cloud.everything()

    tpi.lose_state()
    assert {each["status"] for kind in ("storage", "network") for each in tpi.json(kind, "list")} == {"ORPHANED"}
    assert "`tpi state adopt data --take`" in tpi("storage", "create", "--name", "data", "--no-input", status=1).err
    assert cloud.everything() == before
    assert {each["id"]: each["uuid"] for each in tpi.json("state", "adopt", "--take", "--no-input")} == uuids
    assert (rented(cloud), len(state_buckets(cloud))) == (before, 1)
    for stack in uuids:
        tpi.pulumi("preview", "--stack", stack, "--expect-no-changes")
    assert [entry["path"] for entry in tpi.json("storage", "ls", "models")] == ["weights"]
    assert "deletion protection" in tpi("storage", "destroy", "data", "--no-input", status=1).err

    other = operator_in(tmp_path / "other", cloud, CIDR).but(XDG_CACHE_HOME=tmp_path / "another laptop")
    shutil.copy(tpi.cwd / "stacks/Pulumi.data.yaml", other.cwd / "stacks")
    shown = other.json("storage", "info", "data")
    assert (shown["status"], state_buckets(cloud)[0] in shown["reason"]) == ("PENDING", True)
    assert "belongs to the state in s3://" in other("state", "adopt", "data", "--no-input", status=1).err


@pytest.fixture
def hosts(cloud, tmp_path):
    with behind(cloud, tmp_path, CIDR) as hosts:
        yield hosts


def create_train(client):
    arguments = ["1xH100", "--jumphost", "--ssh-from", "203.0.113.7", "--name", "train", *HERE]
    return client.json("cluster", "create", *arguments)


def test_a_running_cluster_is_imported_and_no_later_sweep_takes_any_of_it(tpi, old, cloud, hosts, project):
    made = create_train(old)
    job, before = old.running(project, [gate("adopted"), "echo went on"]), cloud.everything()
    token = old.ssh("train", "sudo grep -Eo '[0-9a-f]{32}' /etc/tpi/controller.json")
    tpi.lose_state()
    cloud.publish_image()
    tpi.edit_stack("train", instance_type="8xH100")
    assert "instance_type: it has p5.4xlarge" in tpi("state", "adopt", "--take", "--no-input", status=1).err
    tpi.edit_stack("train", instance_type="1xH100")
    cloud.calls.clear()
    tpi("state", "adopt", "train", "--take", "--no-input")
    assert rented(cloud) == before
    assert not [action for _, action in cloud.calls if action.startswith(("Stop", "Reboot", "Terminate", "Run"))]
    shown = tpi.json("cluster", "info", "train")
    assert (shown["status"], shown["uuid"]) == ("RUNNING", made["uuid"])
    assert token in tpi.ssh("train", "sudo cat /etc/tpi/controller.json")

    # The engine dies as a second worker is launched, so the next update sweeps instances by their tag.
    launched, killed = threading.Event(), threading.Event()
    cloud.after_launch = lambda _: (launched.set(), killed.wait(60))
    growing = tpi.start("cluster", "edit", "train", "-n", "2", "--no-input")
    assert launched.wait(200)
    (engine,) = tpi.run(["pgrep", "-P", growing.pid, "pulumi"]).out.split()
    growing.kill()
    os.kill(int(engine), signal.SIGKILL)
    growing.communicate()
    killed.set()
    until(lambda: "train-1" in cloud.instances())
    tpi("cluster", "edit", "train", "-n", "1", "--no-input")
    assert rented(cloud) == before
    tpi.ssh("train", "touch adopted")
    assert tpi("job", "listen", job).out == "begun\nwent on\n"


def test_a_stopped_cluster_is_imported_as_it_is_and_shows_its_keys_when_it_starts(tpi, cloud, hosts, project):
    made = create_train(tpi)
    tpi.ssh("train", "echo kept > notes")
    tpi("cluster", "stop", "train")
    before, s3, (bucket,) = cloud.everything(), cloud.client("s3"), state_buckets(cloud)
    s3.delete_object(Bucket=bucket, Key=".pulumi/stacks/tpi/train.json")
    tpi.lose_state()
    tpi("state", "adopt", "--take", "--no-input")
    assert (tpi.json("cluster", "info", "train")["status"], cloud.everything()) == ("STOPPED", before)
    started = tpi.json("cluster", "start", "train")
    assert [node["host_key"] for node in started["nodes"]] == [node["host_key"] for node in made["nodes"]]
    assert tpi.output(project, ["cat ~/notes"]) == "kept\n"
    tpi("cluster", "destroy", "train", "--no-input")
    assert not [name for name in cloud.everything() if name.startswith(("train", "tpi-train", "i-", "vol-"))]
