"""Keys to buckets end with an account, and change under running jobs."""

import json
import subprocess

import pytest

from tests.support import processes, releases
from tests.support.client import Client, gate, new_key, until, write_files
from tpi.errors import TpiError
from tpi.providers.local.machines import free_port
from tpi.remote import s3
from tpi.tools import s3_server

pytestmark = pytest.mark.slow

# One client, from before a change until after it. It does not try again after a key is refused.
WRITER = """
import boto3, os, sys, time
s3 = boto3.Session(profile_name=sys.argv[1]).client("s3")
ending = False
while not ending:
    ending = os.path.exists(os.path.expanduser("~/changed"))
    s3.put_object(Bucket=sys.argv[1], Key="from-boto3", Body=b"last" if ending else b"early")
    print("written")
    time.sleep(0.5)
"""


def writing(user, project, bucket, *then):
    """Fetches boto3 from the package index."""
    write_files(project, {"writer.py": WRITER})
    commands = [f"exec 3> /mnt/object-{bucket}/open", "pip install -q --no-compile boto3", f"python writer.py {bucket}"]
    job = user.push(project, [*commands, "echo whole >&3", *then], "c")
    user.await_log(job, "written", 180)
    return job


def key_of(user, bucket):
    found = json.loads(user.ssh("c", f"bash /etc/tpi/s3/current-key {bucket} 0"))
    return {"access_key_id": found["AccessKeyId"], "secret_access_key": found["SecretAccessKey"]}


def works(settings):
    try:
        with (connection := s3.Connection(settings)).explained():
            connection.client.put_object(Bucket=settings["bucket"], Key="probe", Body=b"")
    except TpiError as error:
        assert "InvalidAccessKeyId" in str(error)  # noqa: PT017
        return False
    return True


def read(settings, key):
    return s3.Connection(settings).client.get_object(Bucket=settings["bucket"], Key=key)["Body"].read()


def team(operator):
    users = {name: {"keys": [new_key(operator.home / name)]} for name in ("ada", "bob")}
    return users, *(operator.but(TPI_SSH_KEY=operator.home / name) for name in users)


def test_a_leavers_key_ends_and_all_keys_change_under_a_job(operator, project):
    users, ada, bob = team(operator)
    for bucket in ("models", "sets", "old-jobs"):
        operator("storage", "create", "--no-input", "-t", "object", "--name", bucket)
    operator("storage", "cp", write_files(project / "set", {"rows": "rows"}), "sets:")
    operator.edit_stack("c", instance_type="1xH100", users=users, storage=["models", "sets:ro"], archive="old-jobs")
    operator("cluster", "create", "--no-input", "--name", "c")
    owners = operator.json("storage", "credentials", "models")
    adas, bobs = (owners | key_of(user, "models") for user in (ada, bob))
    assert works(bobs)
    with pytest.raises(Exception, match="AccessDenied"):
        s3.Connection(bobs).client.delete_bucket_policy(Bucket="models")
    ada.ssh("c", "bash /etc/tpi/s3/current-key sets 0", status=1)

    copy = "AWS_ACCESS_KEY_ID=mine AWS_SECRET_ACCESS_KEY=mine rclone --retries=1 --low-level-retries=1"
    copy += " copyto models:models/from-boto3 models:models/copy"
    job = writing(ada, project, "models", copy, "cat /mnt/object-sets/rows")
    operator.edit_stack("c", users={"ada": users["ada"]})
    operator.up("c")
    assert (works(adas), works(bobs)) == (True, False)

    for rekeying in [operator.start("storage", "rekey", bucket) for bucket in ("models", "sets", "old-jobs")]:
        assert rekeying.wait() == 0, rekeying.stderr.read()
    assert (works(adas), works(owners)) == (False, False)
    ada.ssh("c", "touch changed")
    assert ada("job", "listen", job).out.endswith("written\nrows")
    owners = operator.json("storage", "credentials", "models")
    assert (read(owners, "copy"), read(owners, "open")) == (b"last", b"whole\n")
    until(lambda: f"{job}.json" in operator("storage", "ls", "old-jobs", "-r").out)
    assert operator("plan", "--drift", "--detailed-exitcode").out == "No changes.\n"

    adas = owners | key_of(ada, "models")
    operator("cluster", "stop", "c")
    assert "'c' keeps its old keys. It is stopped" in operator("storage", "rekey", "models", status=1).err
    assert works(adas)
    operator.edit_stack("c", users=None)
    operator.up("c")
    assert not works(adas)


def test_another_servers_key_is_replaced_under_a_job_and_an_unsent_upload(operator, project, tmp_path):
    users, ada, _ = team(operator)
    operator.edit_stack("c", instance_type="1xH100", users=users)
    operator("cluster", "create", "--no-input", "--name", "c")
    address = (
        f"{ada.ssh('c', 'ip route show default').split()[2]}:{free_port()}"  # This machine, on the cluster's network.
    )
    keys = {name: {"access_key_id": name, "secret_access_key": f'{name}"\\$'} for name in ("old", "new", "newest")}
    old, new, newest = (
        operator.but(**{f"TPI_STORAGE_FAR_{name.upper()}": value for name, value in key.items()})
        for key in keys.values()
    )

    def server_takes(*names):
        accounts = {
            name: {"access": name, "secret": keys[name]["secret_access_key"], "role": "admin"} for name in names
        }
        write_files(tmp_path, {"iam/next": json.dumps({"accessAccounts": accounts})})
        (tmp_path / "iam/next").replace(tmp_path / "iam/users.json")

    server_takes("old")
    (tmp_path / "server/far").mkdir(parents=True)
    flags = ["--access=a", "--secret=s", f"--port={address}", f"--iam-dir={tmp_path / 'iam'}", "--iam-cache-disable"]
    server = processes.Process([s3_server.ensure(), *flags, "posix", tmp_path / "server"], stdout=subprocess.DEVNULL)
    try:
        old("storage", "create", "--no-input", "--endpoint", f"http://{address}", "--existing", "--name", "far")
        old("cluster", "attach", "c", "far")
        job = writing(ada, project, "far")
        assert "InvalidAccessKeyId" in new("storage", "rekey", "far", status=1).err
        server_takes("old", "new")
        assert "do not revoke it" in old("storage", "rekey", "far", status=1).err
        assert "revoke the old one" in new("storage", "rekey", "far").err
        server_takes("new")
        old.edit_stack("c", users={"ada": users["ada"]})
        assert "bob may have copied the key of 'far'" in old("plan").out
        old.up("c")
        assert key_of(ada, "far") == keys["new"]
        ada.ssh("c", "touch changed")
        assert ada.finish(job)["status"] == "Completed"
        assert (tmp_path / "server/far/open").read_text() == "whole\n"

        ada.ssh("c", f"(exec > /mnt/object-far/unsent; echo kept; {gate('revoked')}) </dev/null >/dev/null 2>&1 &")
        until(lambda: ada.ssh("c", "cat /mnt/object-far/unsent", status=None) == "kept")
        server_takes("newest")
        ada.ssh("c", "touch revoked")
        until(lambda: "InvalidAccessKeyId" in operator.ssh("c", "sudo journalctl --unit=tpi-mount-object-far"))
        newest("storage", "rekey", "far")
        until((tmp_path / "server/far/unsent").exists)
        assert (tmp_path / "server/far/unsent").read_text() == "kept\n"
    finally:
        server.end()


def test_the_key_that_an_earlier_release_shared_ends_with_a_leaver_once_no_job_needs_it(tmp_path, project):
    old = Client(tmp_path / "home", program=releases.install("a957f16"))
    old("init", "workspace")
    old = old.but(cwd=old.home / "workspace")
    new = Client(old.home, old.cwd)
    users, old_ada, _ = team(old)
    ada = new.but(TPI_SSH_KEY=old.home / "ada")
    old.edit_stack("c", instance_type="1xH100", users=users, storage=["models", "sets:ro"])
    old.edit_stack("other", instance_type="1xH100", storage=["models"])
    try:
        for bucket in ("models", "sets"):
            old("storage", "create", "--no-input", "-t", "object", "--name", bucket)
        for cluster in ("c", "other"):
            old("cluster", "create", "--no-input", "--name", cluster)
        old("storage", "cp", write_files(project / "set", {"rows": "rows"}), "sets:")
        shared = old.json("storage", "credentials", "models")
        assert shared["secret_access_key"] in old_ada.ssh("c", "cat /etc/tpi/s3/users/aws")
        job = writing(old_ada, project, "models", "cat /mnt/object-sets/rows")

        new.edit_stack("c", users={"ada": users["ada"]})
        assert "'models' still has the key that all users shared" in new("plan", "c").out
        applied = new("apply", "c", "--no-input").text
        assert ada.info(job)["status"] == "Running", ada.log(job)
        assert "Someone who has left still has a key to 'sets'" in applied
        assert shared["secret_access_key"] not in ada.ssh("c", "cat /etc/tpi/s3/* /etc/tpi/s3/*/*", status=None)
        assert "An earlier tpi's mount on c-0 cannot" in new("storage", "rekey", "sets", status=1).text
        ada.ssh("c", "touch changed")
        assert ada("job", "listen", job).out.endswith("written\nrows")
        until(lambda: not ada.ssh("c", "ls /run/tpi-keyed-mounts"))

        assert "still has a key to models, sets" in new("plan", "c").out
        assert "key to 'sets'" not in new.up("c").text
        assert works(shared)  # The other cluster has no other key yet.
        new.up("other")
        assert not works(shared)
        commands = ["cat /mnt/object-sets/rows /mnt/object-models/open", "rclone cat models:models/from-boto3"]
        assert ada.output(project, commands, "c") == "rowswhole\nlast"
        assert new.ssh("other", "cat /mnt/object-models/open") == "whole"
        assert works(new.json("storage", "credentials", "models"))
    finally:
        new.clean_up()
