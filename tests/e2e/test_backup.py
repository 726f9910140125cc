"""A cluster is backed up and lost. Its homes and jobs come back on a new one, and then on another provider."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.e2e.test_monitoring import RECEIVER
from tests.support import bare
from tests.support.client import in_a_workspace, new_key, until, write_files
from tests.support.unattended import on, person
from tpi import providers
from tpi.formats.storage_descriptor import Storage
from tpi.providers.local.machines import free_port
from tpi.tools import s3_server

pytestmark = [pytest.mark.slow, pytest.mark.in_order]

HOME = r"""
echo notes > notes; ln notes linked; ln -s /etc/passwd outside; head -c 3M /dev/urandom > weights
echo 'alias mine=true' >> .bashrc; echo odd | tee $'caf\xe9' '*' 'a $HOME [b] ' $'two\nlines' >/dev/null
mkdir -p results/closed 'p [$1]*/.cache' .cache .aws empty; echo 1 > results/closed/one; chmod 500 results/closed
python3 -m venv --without-pip venv; echo kept > 'p [$1]*/kept'
echo HOME-CREDENTIAL | tee .aws/credentials 'p [$1]*/.env' .cache/download >/dev/null
echo "dev-0 $(cat .ssh/id_tpi.pub)" > .ssh/known_hosts
"""
# All of a home but for what no backup has, with modes, times, links and contents.
LISTING = r"""
find . \( -path ./.cache -o -name .env -o -name credentials -o -name 'id_tpi*' -o -name .bash_logout -o -name .profile \
  -o -name .config \) -prune -o -type d -printf '%p %m %U\n' -o -printf '%p %m %U %n %T@ %l ' \
  \( -type f -exec sh -c 'sha256sum < "$0"' {} \; -o -printf '\n' \) | LC_ALL=C sort | cat -v
"""
RESTIC = """
cd /var/lib/tpi/keys; export RCLONE_CONFIG=$PWD/backup.rclone
folder=backups:backups/backups/{uuid}; export RESTIC_REPOSITORY=rclone:$folder/restic
export RESTIC_PASSWORD=$(rclone cat $folder/password)
"""
LOCK = "/run/tpi-backup/lock"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    operator = in_a_workspace(tmp_path_factory.mktemp("backup"))
    users = {name: {"keys": [new_key(operator.home / name)]} for name in ("ada", "bob")}
    try:
        operator("storage", "create", "--type", "object", "--name", "backups", "--no-input")
        hook = "http://127.0.0.1:8099/s3cret"
        operator.edit_stack("dev", instance_type="2xH100", users=users, backup="backups", webhook=hook)
        uuid = operator.json("cluster", "create", "--name", "dev", "--no-input")["uuid"]
        operator.ssh("dev", f"setsid -f python3 -c {shlex.quote(RECEIVER)} >/dev/null 2>&1; touch messages")
        ada, bob = (person(operator, name) for name in users)
        project = write_files(operator.home / "project", {"train.py": "print('trained')", ".env": "PUSHED-CREDENTIAL"})
        yield SimpleNamespace(operator=operator, ada=ada, bob=bob, users=users, uuid=uuid, project=project)
    finally:
        operator.clean_up()


def as_root(team, script):
    return team.operator.ssh("dev", f"sudo sh -ec {shlex.quote(script)}")


def bucket(team):
    (identity,) = (found for found in team.operator.identities() if found.get("storage") == "backups")
    return providers.backing_of(Storage.from_json(identity | {"id": "backups"})).connection().client


def restore(team, *arguments, status=0):
    return team.operator("cluster", "restore", "dev", "--no-input", *arguments, status=status)


def test_the_timer_makes_the_first_backup_and_later_ones_are_incremental_and_hold_no_secret(team):
    operator, ada, bob, project = team.operator, team.ada, team.bob, team.project
    as_root(team, "systemctl is-active tpi-backup.timer; systemctl start tpi-backup.service")
    as_root(team, "systemctl start tpi-backup.service")
    (first,) = operator.json("cluster", "backups")
    shown = ada.json("cluster", "info", "dev")["backup"]
    assert (shown["last"], shown["every"], shown["error"], shown["overdue"]) == (first["time"], 86_400, None, False)

    ada.ssh("dev", HOME)
    bob.ssh("dev", "echo his > his")
    team.done = ada.push(project, ["python train.py", "echo model > model.pt"], outputs="model.pt")
    team.bobs = bob.push(project, ["exit 3"], gpus=0)
    ada.finish(team.done)
    bob.finish(team.bobs)
    with_secret = ada.but(TOKEN="JOBS-SECRET")
    team.running = with_secret.running(project, ["echo half > ckpt; echo on", "sleep 600"], secrets="TOKEN", retries=3)
    team.queued, team.canceled = (ada.push(project, ["true"]) for _ in range(2))
    ada("job", "cancel", team.canceled, "--wait")
    ada.await_log(team.running, "on\n")
    team.home = ada.ssh("dev", LISTING)

    assert "admin" in ada("cluster", "backup", "dev", status=1).err
    asked = ada.ssh("dev", """echo '{"id": "b-000000000000"}' | tpi-node 1 backup-start""")
    assert "Only an admin" in asked
    with operator.start("cluster", "backup", "dev") as client:
        assert any(b"Backing up ada" in line for line in client.stderr)
        as_root(team, "systemctl kill --signal=KILL 'tpi-backup-b-*'")
        assert b"It was cut off on the cluster" in client.stderr.read()
    made = operator.json("cluster", "backup", "dev")
    assert (made["users"]["ada"]["jobs"], made["troubles"]) == (4, {})
    assert sorted(made["users"]["ada"]["left_out"]) == [".aws/credentials", "p [$1]*/.env"]
    team.backup = operator.json("cluster", "backup", "dev")
    assert team.backup["added"] < 1 << 19 < 3 << 20 < team.backup["size"]

    everything = f"restic dump {team.backup['users']['ada']['snapshot']} / > /tmp/all.tar"
    sought = "-e trained -e CREDENTIAL -e JOBS-SECRET -e 'PRIVATE KEY'"
    found = as_root(team, RESTIC.format(uuid=team.uuid) + f"{everything}; grep -ao {sought} /tmp/all.tar | sort -u")
    assert found == "trained"
    password = bucket(team).get_object(Bucket="backups", Key=f"backups/{team.uuid}/password")["Body"].read().decode()
    assert password not in json.dumps([operator.state("dev"), operator.state("backups")])
    private = "/var/lib/tpi/keys/backup.json /var/lib/tpi/backup /run/tpi-backup /var/cache/tpi-backup"
    assert bob.ssh("dev", f"for each in {private}; do [ ! -r $each ] || echo $each; done") == ""


def test_damage_in_the_bucket_is_found_and_told_and_old_backups_are_deleted(team):
    operator, client, folder = team.operator, bucket(team), f"backups/{team.uuid}"
    pack = client.list_objects_v2(Bucket="backups", Prefix=f"{folder}/restic/data/")["Contents"][0]["Key"]
    sound = client.get_object(Bucket="backups", Key=pack)["Body"].read()
    client.put_object(Bucket="backups", Key=pack, Body=bytes([sound[0] ^ 1]) + sound[1:])
    assert pack in operator("cluster", "backup", "dev", "--verify-all", status=1).err
    assert pack in operator("cluster", "backup", "dev", status=1).err
    assert "the latest failed: what was read back differs" in team.ada("cluster", "info", "dev").out
    assert "Its backup failed" in team.ada("doctor", "dev", status=1).out
    until(lambda: "The backup of dev failed: what was read back" in operator.ssh("dev", "cat messages"))
    client.put_object(Bucket="backups", Key=pack, Body=sound)

    index = json.load(client.get_object(Bucket="backups", Key=f"{folder}/index.json")["Body"])
    assert len(index["backups"]) == 3
    for number, backup in enumerate(index["backups"]):  # All on one day, long ago.
        backup["time"] = 1_700_000_000 + number
    client.put_object(Bucket="backups", Key=f"{folder}/index.json", Body=json.dumps(index))
    team.ada.ssh("dev", "echo later > later")
    latest = operator.json("cluster", "backup", "dev")
    assert [each["id"] for each in operator.json("cluster", "backups", "dev")] == [latest["id"], team.backup["id"]]
    assert client.list_objects_v2(Bucket="backups", Prefix=f"{folder}/restic/snapshots/")["KeyCount"] == 2 * 3
    until(lambda: "The backup of dev works again." in operator.ssh("dev", "tail -n1 messages"))


def test_a_new_cluster_refuses_what_does_not_fit_and_changes_nothing(team):
    operator = team.operator
    assert "in a backup, which stays" in operator("cluster", "destroy", "dev", "--no-input").err
    assert team.backup["id"] in operator("cluster", "backups").out
    users = {"ada": team.users["ada"], "bob": team.users["bob"] | {"uid": 4321}}
    operator.edit_stack("dev", users=users, jumphost=True, backup_every="never", webhook=None)
    operator("cluster", "create", "--name", "dev", "--no-input")

    assert "'bob' has UID 4321 there" in restore(team, status=1).err
    team.ada.ssh("dev", "echo new > notes; mkdir elsewhere; ln -s elsewhere results")
    before = team.ada.ssh("dev", LISTING)
    refused = restore(team, "--without", "bob", status=1).err
    assert "other versions of home/ada/notes, home/ada/results. --skip-existing" in refused
    assert "Would restore" in restore(team, "--user", "ada", "--overwrite", "--dry-run").out
    assert team.ada.ssh("dev", LISTING) == before
    assert team.ada.json("job", "list") == []


def test_a_restore_outlives_its_client_and_running_it_again_finishes(team):
    operator, ada = team.operator, team.ada
    arguments = ["cluster", "restore", "dev", "--no-input", "--user", "ada", "--at", "2024-01-01"]
    as_root(team, f"systemd-run --quiet --unit=other flock {LOCK} sleep 600")
    with operator.start(*arguments, "--skip-existing") as client:
        assert any(b"Waiting for the backup or restore" in line for line in client.stderr)
        client.kill()
    as_root(team, "systemctl stop other")
    again = operator.json(*arguments, "--skip-existing")
    assert (again["backup"]["id"], again["users"]["ada"]["size"]) == (team.backup["id"], 0)
    assert ada.ssh("dev", "cat notes linked; ls elsewhere; rmdir elsewhere") == "new\nnotes"

    ada.ssh("dev", "rm linked")
    replaced = operator(*arguments, "--overwrite")
    assert "credentials in the home of ada: .aws/credentials" in replaced.err
    assert ada.ssh("dev", LISTING) == team.home
    assert ada.ssh("dev", "ssh -o BatchMode=yes dev-0 cat notes") == "notes"
    assert team.bob.ssh("dev", "ls") == ""


def assert_jobs_are_back(team, ada, cluster, folder):
    jobs = {job["id"]: job for job in ada.json("job", "list") if job["cluster"] == cluster}
    statuses = {team.done: "Completed", team.running: "Failed", team.queued: "Failed", team.canceled: "Canceled"}
    assert {name: (job["status"], job["slurm_id"]) for name, job in jobs.items()} == {
        name: (status, None) for name, status in statuses.items()
    }
    assert jobs[team.running]["reason"] == "it was still Running on 'dev' when that was backed up"
    assert "still Pending" in jobs[team.queued]["reason"]
    assert ada.log(team.done) == "trained\n"
    ada("job", "pull", team.done, "--to", folder)
    ada("job", "pull", team.running, "ckpt", "--to", folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"model.pt": "model\n", "ckpt": "half\n"}
    record = f"/var/lib/tpi/jobs/ada/{team.done}"
    ada.ssh(cluster, f"[ {record}/work/model.pt -ef {record}/outputs/model.pt ]")


def test_restored_jobs_are_listed_pulled_compared_and_rerun(team, tmp_path):
    ada = team.ada
    assert_jobs_are_back(team, ada, "dev", tmp_path)
    assert ada.info(team.done)["cost"] is None
    assert f"from backup {team.backup['id']} of 'dev'" in team.operator("job", "info", team.done).out
    assert team.running in team.bob("job", "list", "--org").out
    assert "sleep 600" in ada("job", "diff", team.done, team.running, status=None).out
    rerun = ada("job", "rerun", team.done).out.strip()
    assert ada("job", "listen", rerun).out == "trained\n"
    ledger = until(lambda: ada.ssh("dev", "cat /var/lib/tpi/cluster/ledger.jsonl || true"))
    assert [json.loads(line)["name"] for line in ledger.splitlines()] == [rerun]

    team.operator("cluster", "backup", "dev")
    assert f"--from {team.uuid[:8]}" in restore(team, status=2).err


def test_idle_stop_waits_for_a_backup_and_a_cluster_that_was_off_catches_up(team):
    operator = team.operator
    operator.edit_stack("one", instance_type="1xH100", backup="backups")
    operator("cluster", "create", "--name", "one", "--no-input")
    operator.ssh("one", "sudo systemctl start tpi-backup.service")
    # A backup that takes long, after which the last one is years old.
    age = 'sed -Ei \'s/"(last|began)": [0-9.]+/"\\1": 1700000000/g\' /var/lib/tpi/cluster/backup.json'
    operator.ssh("one", f"sudo systemd-run --quiet --unit=other flock {LOCK} sleep 600; sudo {age}")
    operator("cluster", "edit", "one", "--idle-stop", "5s")
    assert "the next is overdue" in operator("cluster", "info", "one").out

    machines = operator.machines("one")

    def inside(*command):
        return machines.engine.call("exec", machines.name("one-0"), *command)

    def is_long_idle():
        sensed = json.loads(inside("sh", "-c", "cat /var/lib/tpi/cluster/power/sensed/one-0 || echo null"))
        return sensed and sensed["at"] > sensed["active"] + 12

    until(is_long_idle)
    inside("systemctl", "stop", "tpi-backup.timer", "tpi-backup.service", "other")
    until(lambda: not on(operator, "one"))
    operator("cluster", "edit", "one", "--idle-stop", "", "--start")
    until(lambda: not operator.json("cluster", "info", "one")["backup"]["overdue"], 150, pause=5)
    operator("cluster", "destroy", "one", "--no-input")


def test_the_backup_is_restored_on_another_provider_by_another_restic(team, tmp_path):
    port = free_port()
    keys = {"TPI_STORAGE_FAR_ACCESS_KEY_ID": "access", "TPI_STORAGE_FAR_SECRET_ACCESS_KEY": "secret"}
    team.operator("storage", "cp", "backups:", tmp_path / "copy")
    owner = team.operator.but(TPI_SSH_KEY=tmp_path / "key", **keys)
    admin = new_key(tmp_path / "key")
    with bare.machine("ubuntu", admin, published=[port]) as machine:
        machine.engine.put(machine.container, Path("/opt/s3"), s3_server.ensure().read_bytes(), 0o755)
        serve = f"/opt/s3 --access=access --secret=secret --port=:{port} --quiet posix /srv"
        machine.root(f"systemd-run --quiet {serve}; until ss -ltn | grep -q :{port}; do sleep 0.1; done")
        owner.edit_stack("far", "tpi:storage", type="object", s3={"endpoint": f"http://127.0.0.1:{port}"})
        owner("storage", "create", "--name", "far", "--no-input")
        owner("storage", "cp", tmp_path / "copy", "far:")
        settings = {"instance_type": "1xCPU", "ssh": {"hosts": [machine.host]}, "users": {"ada": team.users["ada"]}}
        owner.edit_stack("rack", provider="ssh", backup="far", backup_every="never", **settings)
        owner("cluster", "create", "--no-input", "--name", "rack")

        arguments = ["cluster", "restore", "rack", "--from", team.backup["id"], "--no-input"]
        assert "It has no user 'bob'. Add them to `users`, with `uid: " in owner(*arguments, status=1).err
        owner(*arguments, "--without", "bob")
        assert team.ada.ssh("rack", LISTING) == team.home
        there = team.ada.but(TPI_CLUSTER_ID="rack")
        assert there.info(team.done)["cluster"] == "rack"
        assert_jobs_are_back(team, there, "rack", tmp_path / "pulled")
        for _ in range(2):
            made = owner.json("cluster", "backup", "rack")
        assert (made["jobs"], made["troubles"]) == (4, {})
        assert made["added"] < 1 << 19

        owner("cluster", "destroy", "rack", "--no-input")
        left = machine.root("find /etc /var/lib /var/cache /run -name '*tpi-backup*'; command -v restic || true")
        assert left == ""
