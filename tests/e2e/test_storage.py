"""Shared volumes and buckets on `local`, and a bucket on another S3 server."""

import filecmp
import json
import os
import random
import re

import boto3
import pytest

from tests.support import privacy
from tests.support.client import CHECKPOINTER, Client, gate, in_a_workspace, new_key, until, write_files

BOTO3 = """
import boto3, os
s3, bucket = boto3.client("s3"), os.environ["TPI_BUCKET_MODELS"]
s3.put_object(Bucket=bucket, Key="from-boto3", Body=s3.get_object(Bucket=bucket, Key="from-mount")["Body"].read())
"""
SAVE = """
import os, pathlib, shutil
(folder := pathlib.Path("/mnt/object-models/run")).mkdir()
for step in range(10):
    (folder / f"{step}.tmp").write_bytes(os.urandom(1 << 20))
    os.replace(folder / f"{step}.tmp", folder / f"{step}.pt")
shutil.copy2(__file__, folder / "copy")
"""


@pytest.fixture(scope="module")
def tpi(tmp_path_factory):
    """The operator of `data`, `models`, and `big`, a jumphost and two workers that have both attached."""
    client = in_a_workspace(tmp_path_factory.mktemp("storage"))
    users = {name: {"keys": [new_key(client.home / name)]} for name in ("ada", "bob")}
    write_files(client.cwd, {"tpi.yaml": f"defaults:\n  users: {users}\n"})
    try:
        client("storage", "create", "--no-input", "10", "--name", "data")
        client("storage", "create", "--no-input", "-t", "object", "--name", "models")
        client(
            "cluster",
            "create",
            "--no-input",
            "1xH100",
            "-n",
            "2",
            "--name",
            "big",
            "--storage",
            "data",
            "--storage",
            "models",
        )
        yield client
    finally:
        client.clean_up()


def s3(tpi, storage):
    found = tpi.json("storage", "credentials", storage)
    keys = {f"aws_{key}": found[key] for key in ("access_key_id", "secret_access_key")}
    return boto3.client("s3", endpoint_url=found["endpoint"], region_name=found["region"], **keys)


def uuid_of(tpi, storage):
    return next(found["uuid"] for found in tpi.identities() if found.get("storage") == storage)


def test_a_volume_is_posix_and_the_same_on_every_node(ada, bob, project):
    posix = "mkdir posix && cd posix && echo one > a && ln a hard && ln -s a soft && chmod 750 a && flock a mv a b"
    ada.output(project, ["cd /mnt/shared-data", posix])
    for node in ("big-jumphost", "big-0", "big-1"):
        assert bob.ssh(node, "cd /mnt/shared-data/posix; cat hard; stat -c '%U %a %h' b") == "one\nada 750 2"
    bob.ssh("big", "touch /mnt/shared-data/bobs")
    ada.ssh("big", "rm -f /mnt/shared-data/bobs", status=1)
    bob.ssh("big", "ls /var/lib/tpi-hub/volumes", status=2)


def test_users_share_a_folder_on_a_volume(ada, bob, project):
    privacy.assert_shared(ada, bob, project, "big")


@pytest.mark.slow
def test_folders_that_tpi_makes_on_a_volume_are_shared_too(ada, bob, project):
    ada.output(project, ["true"], volumes="data/mounted:/data")
    ada("storage", "cp", write_files(project / "set", {"part/a": "a"}), "data:copied")
    bob.ssh("big", "cd /mnt/shared-data; touch mounted/more copied/part/more")


def test_a_job_reaches_a_bucket_with_no_set_up(tpi, ada, bob, project):
    """Fetches boto3 from the package index."""
    commands = [
        "echo weights > /mnt/object-models/from-mount",
        "until rclone cat models:models/from-mount | grep -q w; do :; done",
    ]
    write_files(project, {"copy.py.txt": BOTO3})
    ada.output(project, [*commands, "pip install -q --no-compile boto3", "python copy.py.txt"])
    assert s3(tpi, "models").get_object(Bucket="models", Key="from-boto3")["Body"].read() == b"weights\n"
    for node in ("big-jumphost", "big-0", "big-1"):
        until(lambda node=node: bob.ssh(node, "cat /mnt/object-models/from-boto3", status=None) == "weights")

    secret = tpi.json("storage", "credentials", "models")["secret_access_key"]
    assert secret not in repr([tpi.state("models"), tpi.state("big")])
    write_files(project, {"rclone.conf": tpi("storage", "credentials", "models", "--format", "rclone").out})
    assert f"secret_access_key = {secret}" in (project / "rclone.conf").read_text()
    assert "has no S3 keys" in tpi("storage", "credentials", "data", status=2).err


def test_each_user_has_a_key_of_their_own_and_can_read_no_other(tpi, ada, bob):
    everything = "cat /etc/tpi/s3/* /etc/tpi/s3/*/* /var/lib/tpi/keys/storage/* 2>/dev/null || true"
    secrets = [set(re.findall(r"\b[0-9a-f]{40}\b", each.ssh("big-0", everything))) for each in (ada, bob)]
    mounts = json.loads(tpi.ssh("big-0", "sudo cat /etc/tpi/s3/keys/models.0"))["SecretAccessKey"]
    operators = tpi.json("storage", "credentials", "models")["secret_access_key"]
    assert list(map(len, secrets)) == [1, 1]
    assert len({*secrets[0], *secrets[1], mounts, operators}) == 4


def test_what_a_job_wrote_is_in_the_bucket_when_it_is_completed_and_the_next_starts(tpi, ada, project):
    write_files(project, {"save.py": SAVE})
    writer = ada.push(project, ["python save.py", "head -c 100M /dev/zero > /mnt/object-models/run/large"])
    reader = ada.push(
        project, ["cd /mnt/object-models/run", "cat *.pt | wc -c", "wc -c < large"], nodes=2, after=writer
    )
    assert ada.finish(writer)["status"] == "Completed"
    listed = s3(tpi, "models").list_objects_v2(Bucket="models", Prefix="run/")["Contents"]
    expected = {f"run/{step}.pt": 1 << 20 for step in range(10)} | {"run/large": 100 << 20, "run/copy": len(SAVE)}
    assert {found["Key"]: found["Size"] for found in listed} == expected
    assert sorted(ada("job", "listen", reader).out.splitlines()) == sorted(
        f"[{rank}] {size << 20}" for rank in (0, 1) for size in (10, 100)
    )


def test_one_rank_renames_the_checkpoint_that_all_have_written(tpi, ada, project):
    shards = "mkdir -p /mnt/object-models/tmp; head -c 30M /dev/zero | dd of=/mnt/object-models/tmp/$TPI_NODE_RANK"
    barrier = "touch ~/shard-$TPI_NODE_RANK; until [ -e ~/shard-0 -a -e ~/shard-1 ]; do sleep 0.01; done"
    rename = "[ $TPI_NODE_RANK = 1 ] || mv /mnt/object-models/tmp /mnt/object-models/whole"
    ada.output(project, [f"{shards}; {barrier}; {rename}"], nodes=2)
    listed = {found["Key"]: found["Size"] for found in s3(tpi, "models").list_objects_v2(Bucket="models")["Contents"]}
    assert {key: size for key, size in listed.items() if key.startswith(("tmp/", "whole/"))} == {
        f"whole/{rank}": 30 << 20 for rank in (0, 1)
    }


def test_a_job_whose_uploads_cannot_finish_fails_and_its_files_outlast_a_stop(tpi, ada, project):
    (server,) = (engine := tpi.machines("big").engine).labelled("container", f"tpi.storage={uuid_of(tpi, 'models')}")
    job = ada.running(project, [gate("down"), "echo weights > /mnt/object-models/kept"])
    node = ada.info(job)["node"]
    tpi.ssh(node, "echo 2 | sudo tee /etc/tpi/s3/patience")
    engine.call("stop", "--time=0", server)
    try:
        ada.ssh("big", "touch down")
        assert ada.finish(job)["status"] == "Failed"
        assert "/mnt/object-models/kept could not be uploaded" in ada("job", "info", job).out
        assert ada.ssh(node, "cat /mnt/object-models/kept") == "weights"
        tpi("cluster", "reboot", node, "--force")
        assert tpi.ssh("big", f"sudo cat /var/lib/tpi/cluster/unsent/{node}") == '["/mnt/object-models/kept"]'
    finally:
        engine.call("start", server)
        tpi.ssh(node, "sudo rm /etc/tpi/s3/patience")
    until(lambda: ada.ssh("big", "cat /mnt/object-models/kept", status=None) == "weights")


@pytest.mark.slow
def test_an_update_renews_a_mount_only_once_no_job_runs(tpi, ada, project):
    job = ada.running(
        project, ["exec 3> /mnt/object-models/open", "echo before >&3", gate("updated"), "echo after >&3"]
    )
    node, server = ada.info(job)["node"], "systemctl show --value --property=MainPID tpi-mount-object-models"
    before = tpi.ssh(node, f"sudo tpi-node 1 renew-mount {uuid_of(tpi, 'models')} && {server}")
    ada.ssh("big", "touch updated")
    assert ada.finish(job)["status"] == "Completed"
    until(lambda: tpi.ssh(node, server) not in ("0", before))
    assert ada.output(project, ["cat /mnt/object-models/open"], nodes=2).count("after") == 2


@pytest.mark.slow
def test_cp_gives_up_on_a_mount_that_does_not_answer(tpi, project):
    """Someone who has only connected reaches a bucket through the login node's mount."""
    guest = Client(tpi.home / "guest", TPI_SSH_KEY=tpi.home / "ada")
    guest(*re.search(r"tpi (cluster connect .*)", tpi("cluster", "info", "big").out)[1].replace("USER", "ada").split())
    assert "Only an operator" in guest("storage", "credentials", "models", status=1).err
    guest("storage", "cp", write_files(project / "up", {"file": "1"}), "models:through")
    assert s3(tpi, "models").get_object(Bucket="models", Key="through/file")["Body"].read() == b"1"
    tpi.ssh("big", "echo 2 | sudo tee /etc/tpi/s3/patience; sudo systemctl kill -s STOP tpi-mount-object-models")
    try:
        assert "/mnt/object-models does not answer" in guest("storage", "ls", "models", status=1).err
    finally:
        tpi.ssh("big", "sudo systemctl kill -s CONT tpi-mount-object-models; sudo rm /etc/tpi/s3/patience")
        guest.disconnect()


@pytest.mark.slow
def test_a_node_that_has_lost_a_mount_is_drained_until_it_is_back(tpi):
    tpi.ssh("big-1", "sudo umount /mnt/shared-data")
    (found,) = (each for each in tpi.json("doctor", "big", status=1) if each["status"] == "failed")
    assert (found["id"], found["message"]) == ("big-1/mounts", "/mnt/shared-data is not mounted.")
    assert "big-1 health: /mnt/shared-data" in tpi.ssh("big", "sinfo --noheader --Node --format='%N %E'")
    tpi.run(["sh", "-c", found["remedy"].split("`")[1].replace("tpi", '"$0"', 1), tpi.program])
    until(lambda: not tpi.ssh("big", "sinfo --noheader --list-reasons"), pause=1)


def test_a_job_checkpoints_to_its_storage_while_its_node_shuts_down(tpi, ada, project):
    write_files(project, {"train.py": CHECKPOINTER})
    job = ada.push(project, ["python train.py /mnt/shared-data/saved /mnt/object-models/saved"])
    ada.await_log(job, "training")
    tpi("cluster", "reboot", ada.info(job)["node"], "--force")
    ended = ada.finish(job)
    assert (ended["status"], ended["cause"]) == ("Failed", "node")
    assert ada.ssh("big", "cat /mnt/shared-data/saved") == "loader alive: True"
    assert s3(tpi, "models").get_object(Bucket="models", Key="saved")["Body"].read() == b"loader alive: True"


@pytest.mark.slow
def test_attaching_disturbs_no_job_and_detaching_names_who_is_in_the_way(tpi, ada, project):
    ada.ssh("big", "echo shared > /mnt/shared-data/note")
    tpi("cluster", "create", "--no-input", "2xH100", "--name", "small")
    try:
        job = ada.running(project, [gate("attached"), "cd /mnt/shared-data", "cat note", gate("done")], "small", gpus=1)
        tpi("cluster", "attach", "small", "data")
        tpi("cluster", "attach", "small", "models", "--read-only")
        ada.ssh("small", "touch attached")
        ada.await_log(job, "shared")
        assert ada.ssh("small", "stat -c %U /mnt/shared-data/note") == "ada"
        assert "Read-only" in ada("ssh", "small", "touch /mnt/object-models/no", status=1).err
        assert ada.ssh("small", "cat /etc/tpi/s3/users/*") == ""
        assert tpi.json("storage", "info", "data")["clusters"] == ["big", "small"]

        file, state = tpi.cwd / "stacks/Pulumi.small.yaml", tpi.state("small")
        before = file.read_text()
        assert f"in use by ada (job {job}) on small-0" in tpi("cluster", "detach", "small", "data", status=1).err
        assert (file.read_text(), tpi.state("small")) == (before, state)
        tpi("cluster", "detach", "small", "models")
        ada.ssh("small", "touch done")
        assert ada.finish(job)["status"] == "Completed"
        assert ada.ssh("small", "ls /mnt") == "shared-data"
        assert "is not attached" in tpi("cluster", "detach", "small", "models", status=1).err
    finally:
        asked = tpi("cluster", "destroy", "small", "--no-input").err
    assert "Its storage stays" in asked
    assert ada.ssh("big", "cat /mnt/shared-data/note") == "shared"


def test_attached_storage_is_not_destroyed(tpi):
    for storage in ("data", "models"):
        state = tpi.state(storage)
        assert "is attached to big" in tpi("storage", "destroy", storage, "--no-input", status=1).err
        refused = tpi.pulumi("destroy", "--yes", "--skip-preview", "--stack", storage, status=1)
        assert "is attached to big" in refused.text
        assert tpi.state(storage) == state


@pytest.mark.parametrize("storage", ["data", "models"])
def test_cp_keeps_files_whole_and_overwrites_nothing(ada, project, tmp_path, storage):
    files = {"a b/данные.bin": random.Random(1).randbytes(9 << 20), "-rf": b"x", "empty": b"", "deep/er/file": b"1"}
    write_files(project, files)
    assert ada.json("storage", "cp", project, f"{storage}:sets/one")["files"] == 4
    assert ada.json("storage", "cp", project, f"{storage}:sets/one")["unchanged"] == 4
    listed = ada.json("storage", "ls", f"{storage}:sets/one")
    assert [entry["path"].removeprefix("sets/one/") for entry in listed] == ["-rf", "a b", "deep", "empty"]

    write_files(project, {"-rf": b"y", "new": b""})
    assert "sets/one/-rf" in ada("storage", "cp", project, f"{storage}:sets/one", status=1).err
    ada("storage", "cp", f"{storage}:sets/one", tmp_path / "back")
    assert {
        str(p.relative_to(tmp_path / "back")): p.read_bytes() for p in tmp_path.glob("back/**/*") if p.is_file()
    } == files
    assert "--force" in ada("storage", "cp", f"{storage}:sets/one/-rf", project, status=1).err
    ada("storage", "cp", f"{storage}:sets/one/-rf", project, "--force")
    assert (project / "-rf").read_bytes() == b"x"
    assert "has no" in ada("storage", "ls", f"{storage}:typo", status=1).err


@pytest.mark.parametrize("storage", ["data", "models"])
def test_an_interrupted_cp_resumes_both_ways(tpi, ada, project, storage):
    with (source := project / "large").open("wb") as file:
        file.write(random.Random(2).randbytes(1 << 20))
        file.truncate(400 << 20)

    def arrived():
        """Marks that change if what has arrived is sent again."""
        if storage == "data":
            return ada.ssh("big", "find /mnt/shared-data -maxdepth 1 -name '.tpi-partial*' -size +1M -printf %i")
        return [
            (upload["Key"], upload["UploadId"])
            for upload in client.list_multipart_uploads(Bucket="models").get("Uploads", [])
        ]

    client = s3(tpi, "models")
    copy = ada.start("storage", "cp", source, f"{storage}:")
    mark = until(arrived, pause=0)
    copy.kill()
    copy.communicate()
    assert "large" not in [entry["path"] for entry in ada.json("storage", "ls", storage)]
    if storage == "data":
        ada.ssh("big", "ln /mnt/shared-data/.tpi-partial* /mnt/shared-data/witness")
    ada("storage", "cp", source, f"{storage}:")
    assert not arrived()
    if storage == "data":
        assert ada.ssh("big", "stat -c %i /mnt/shared-data/large") == mark

    copy = ada.start("storage", "cp", f"{storage}:large", project / "back")
    (partial,) = until(lambda: [path for path in project.glob(".tpi-partial/*/*") if path.stat().st_size], pause=0)
    copy.kill()
    copy.communicate()
    assert not (project / "back").exists()
    os.link(partial, project / "witness")
    ada("storage", "cp", f"{storage}:large", project / "back")
    assert (project / "back").samefile(project / "witness")
    assert filecmp.cmp(source, project / "back", shallow=False)


@pytest.mark.slow
def test_buckets_on_another_server(tpi, project, tmp_path):
    """That server is the one of `models`."""
    found, client = tpi.json("storage", "credentials", "models"), s3(tpi, "models")
    client.create_bucket(Bucket="theirs")
    client.put_object(Bucket="theirs", Key="only-copy", Body=b"1")
    keys = {
        f"TPI_STORAGE_{name}_{key.upper()}": found[key] for name in ("OLD", "NEW") for key in found if "access" in key
    }
    other, at = Client(tmp_path / "other", **keys), ["--endpoint", found["endpoint"]]

    assert (
        "needs its keys"
        in Client(tmp_path / "other")("storage", "create", "--no-input", *at, "--name", "old", status=1).err
    )
    assert (
        "'theirs' exists"
        in other("storage", "create", "--no-input", *at, "--bucket", "theirs", "--name", "old", status=1).err
    )
    other("storage", "create", "--no-input", *at, "--bucket", "theirs", "--existing", "--read-only", "--name", "old")
    assert [entry["path"] for entry in other.json("storage", "ls", "old")] == ["only-copy"]
    assert "read-only" in other("storage", "cp", write_files(project, {"a": "1"}), "old:", status=1).err
    assert "stays as it is" in other("storage", "destroy", "old", "--no-input").err
    assert client.get_object(Bucket="theirs", Key="only-copy")["Body"].read() == b"1"

    other("storage", "create", "--no-input", *at, "--name", "new")
    other("storage", "cp", project, "new:")
    assert client.get_object(Bucket="new", Key="a")["Body"].read() == b"1"
    other("storage", "destroy", "new", "--no-input")
    assert sorted(bucket["Name"] for bucket in client.list_buckets()["Buckets"]) == ["models", "theirs"]


@pytest.mark.slow
def test_a_team_can_keep_its_state_in_a_bucket(tpi, project, tmp_path):
    found = tpi.json("storage", "credentials", "models")
    keys = {f"AWS_{key.upper()}": found[key] for key in ("access_key_id", "secret_access_key", "region")}
    backend = f"s3://models/state?endpoint={found['endpoint']}&use_path_style=true"
    first = in_a_workspace(tpi.home / "first").but(PULUMI_BACKEND_URL=backend, **keys)
    second = in_a_workspace(tmp_path / "second").but(PULUMI_BACKEND_URL=backend, **keys)
    try:
        first("cluster", "create", "--no-input", "1xH100", "--name", "far")
        assert first.output(project, ["hostname"]) == "far-0\n"
        assert second.json("cluster", "list") == []
        assert [(c["id"], c["status"]) for c in second.json("cluster", "list", "--org")] == [("far", "RUNNING")]
    finally:
        assert first.json("cluster", "destroy", "far", "--no-input")["status"] == "DESTROYED"
