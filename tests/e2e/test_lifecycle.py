"""Changing, stopping and repairing a cluster that people are using."""

import json
import re
import signal

import pytest

from tests.support import bare
from tests.support.client import gate, in_a_workspace, until, write_files
from tpi.tools.containers import Engine

pytestmark = pytest.mark.slow

OWN_DEPLOY = """
from pyinfra import host
from pyinfra.operations import files

files.put(src="site/motd", dest=f"/etc/motd-{host.data.tpi['node']}")
"""


@pytest.fixture(scope="module")
def tpi(tmp_path_factory):
    """The operator of `life`, a jumphost and two workers. Each test but the last that uses it leaves it so."""
    client = in_a_workspace(tmp_path_factory.mktemp("life"))
    try:
        client.created = client("cluster", "create", "--no-input", "1xH100", "-n", "2", "--name", "life").err
        yield client
    finally:
        client.clean_up()


def slurm(tpi):
    return {node["name"]: node["slurm"] for node in tpi.json("cluster", "info", "life")["nodes"] if "slurm" in node}


def instance(tpi, node):
    return tpi.engine("life", "inspect --format={{.Id}}", node)


def test_a_create_shows_each_status(tpi):
    assert re.findall(r"^life: (\w+)", tpi.created, re.M) == ["PENDING", "PROVISIONING", "CONFIGURING", "RUNNING"]
    rows = [row.split()[:3] for row in tpi("cluster", "list", "--instances").out.splitlines()[1:]]
    assert rows == [[f"life-{node}", "life", "RUNNING"] for node in ("jumphost", 0, 1)]


def test_growing_leaves_jobs_alone_and_shrinking_waits_for_them(tpi, project):
    file = tpi.cwd / "stacks/Pulumi.life.yaml"
    file.write_text(file.read_text().replace("nodes: 2", "nodes: 2  # Two are enough."))
    jobs = [tpi.running(project, [gate("grown")]) for _ in range(2)]
    grown = tpi.json("cluster", "edit", "life", "-n", "3", "--name", "Our cluster")
    assert (grown["name"], grown["workers"], grown["status"]) == ("Our cluster", 3, "RUNNING")
    last = tpi.running(project, [gate("shrunk")])
    tpi.ssh("life", "touch grown")
    assert [tpi.finish(job)["status"] for job in jobs] == ["Completed"] * 2

    assert f"1 unfinished job: {last}" in tpi("cluster", "edit", "life", "-n", "2", status=1).err
    assert "nodes: 3  # Two are enough." in file.read_text()
    assert not slurm(tpi)["life-2"]["drained"]
    shrinking = tpi.start("cluster", "edit", "life", "-n", "2", "--wait")
    assert any(last.encode() in line for line in shrinking.stderr)
    assert slurm(tpi)["life-2"]["drained"]
    tpi.ssh("life", "touch shrunk")
    assert shrinking.wait() == 0, shrinking.stderr.read()
    assert tpi.info(last)["status"] == "Completed"
    assert sorted(tpi.machines("life").running()) == ["life-0", "life-1", "life-jumphost"]


def test_stop_saves_outputs_and_start_runs_what_was_queued(tpi, project):
    tpi("cluster", "drain", "life-1", "--reason", "bad GPU")
    running = tpi.running(project, ["echo half > model", "sleep 600"], outputs="model")
    queued = tpi.push(project, ["hostname"])
    assert running in tpi("cluster", "stop", "life", status=2).err
    assert tpi.json("cluster", "stop", "life", "--no-input")["status"] == "STOPPED"
    assert not any(tpi.machines("life").running().values())

    assert tpi.json("cluster", "start", "life")["status"] == "RUNNING"
    assert tpi("job", "listen", queued).out == "life-0\n"
    assert (tpi.info(running)["status"], tpi.info(running)["outputs"]["files"]) == ("Canceled", 1)
    assert (slurm(tpi)["life-1"]["drained"], slurm(tpi)["life-1"]["reason"]) == (True, "bad GPU")
    assert not tpi.json("cluster", "resume", "life-1")["slurm"]["drained"]


def test_dealing_with_a_bad_node(tpi, project):
    tpi("cluster", "drain", "life-0", "--reason", "under test")
    job = tpi.running(project, ["sudo touch /marked", gate("repaired")])
    for verb in ("reboot", "replace"):
        assert f"1 unfinished job: {job}" in tpi("cluster", verb, "life-1", status=1).err
    tpi.ssh("life", "touch repaired")
    tpi("cluster", "reboot", "life-1", "--wait")
    assert tpi.info(job)["status"] == "Completed"
    assert tpi.output(project, ["hostname", "test -e /marked"]) == "life-1\n"
    tpi("cluster", "replace", "life-1", "--wait")
    assert tpi.output(project, ["hostname", "test ! -e /marked -a -e ~/repaired"]) == "life-1\n"

    assert tpi.json("cluster", "reboot", "life-0")["slurm"]["reason"] == "under test"
    tpi("cluster", "resume", "life-0")
    assert "runs no jobs" in tpi("cluster", "drain", "life-jumphost", status=2).err
    assert "Did you mean" in tpi("cluster", "drain", "life-7", status=1).err


def test_the_controller_needs_no_dns_and_workers_that_it_has_lost_are_failed_until_a_start(tpi, project):
    tpi.ssh(
        "life",
        "sudo sh -ec 'cd /etc; cp nsswitch.conf /tmp; sed -i /^hosts/s/dns// nsswitch.conf; "
        "systemctl restart slurmctld; until squeue; do sleep 0.2; done; mv /tmp/nsswitch.conf .'",
    )
    assert tpi.json("cluster", "info", "life")["status"] == "RUNNING"
    tpi.ssh("life", "sudo scontrol update NodeName=life-0,life-1 State=FUTURE")  # As 22.05 does without DNS.
    shown = tpi.json("cluster", "info", "life")
    assert (shown["status"], shown["reason"]) == ("FAILED", "Slurm has lost life-0, life-1")
    assert tpi.json("cluster", "start", "life")["status"] == "RUNNING"
    assert tpi.finish(tpi.push(project, ["true"], nodes=2))["status"] == "Completed"


def test_a_stack_adds_packages_settings_and_deploys(tpi, project):
    """Fetches a package from Debian's archive."""
    write_files(tpi.cwd, {"site/motd.py": OWN_DEPLOY, "site/motd": "hello\n"})
    tpi.edit_stack("life", packages="tree", slurm={"MaxArraySize": 77}, deploys="site/motd.py")
    tpi.up("life")
    commands = ["tree --version >/dev/null", "cat /etc/motd-$(hostname)", "scontrol show config | grep MaxArraySize"]
    assert tpi.output(project, commands).split() == ["hello", "MaxArraySize", "=", "77"]

    write_files(tpi.cwd, {"site/motd": "changed\n"})
    tpi.edit_stack("life", slurm={"MaxArraySiez": 77})
    assert "Did you mean 'MaxArraySize'?" in tpi.up("life", status=None).text
    tpi.edit_stack("life", slurm={"SchedulerType": "sched/none"})  # Only the controller can tell that this is wrong.
    assert "Slurm's controller did not come up" in tpi.up("life", status=1).text
    assert tpi.output(project, commands).split() == ["changed", "MaxArraySize", "=", "77"]
    assert "the last update failed" in tpi.json("cluster", "info", "life")["reason"]

    write_files(tpi.cwd, {"site/motd.py": "\n1 / 0\n"})
    tpi.edit_stack("life", slurm=None)
    assert "site/motd.py:2: ZeroDivisionError" in tpi.up("life", status=1).text
    tpi.edit_stack("life", packages=None, deploys=None)
    assert tpi.json("cluster", "edit", "life")["status"] == "RUNNING"


def test_two_updates_at_once_and_stale_locks(tpi):
    first = tpi.start("cluster", "edit", "life", "--type", "2xH100")
    first.stderr.readline()
    first.send_signal(signal.SIGSTOP)
    try:
        assert "Another tpi command is changing 'life'" in tpi("cluster", "edit", "life", "-n", "5", status=1).err
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait() == 0, first.stderr.read()

    (backend,) = tpi.home.glob("tpi/workspaces/*/backend")
    holder = {"pid": 1, "username": "ci", "hostname": "elsewhere", "timestamp": "2026-01-01T00:00:00Z"}
    write_files(backend, {".pulumi/locks/organization/tpi/life/stale.json": json.dumps(holder)})
    assert "pulumi cancel --stack life" in tpi("cluster", "edit", "life", "--type", "1xH100", status=1).err
    tpi.pulumi("cancel", "--yes", "--stack", "life")
    assert tpi.json("cluster", "edit", "life", "--type", "1xH100")["instance_type"] == "1xH100"
    assert not any(state["drained"] for state in slurm(tpi).values())


def test_a_new_image_rolls_through_workers_as_they_drain(tpi, project):
    """The other image is tpi's own with one more file, so that building on it has nothing to fetch."""
    engine, image = Engine.default(), "localhost/tpi-test-marked:1"
    with bare.marked_image(engine, image):
        job = tpi.running(project, [gate("rolled")])
        busy = tpi.info(job)["node"]
        (idle,) = {"life-0", "life-1"} - {busy}
        before = instance(tpi, busy)
        edited = tpi.json("cluster", "edit", "life", "--image", image)
        assert (edited["status"], instance(tpi, busy)) == ("CONFIGURING", before)
        assert {node: state["drained"] for node, state in slurm(tpi).items()} == {busy: True, idle: False}
        assert tpi.output(project, ["hostname", "test -e /new-image"]) == f"{idle}\n"

        tpi.ssh("life", "touch rolled")
        edited = tpi.json("cluster", "edit", "life", "--wait")
        assert (edited["status"], edited["reason"]) == ("RUNNING", None)
        assert tpi.info(job)["status"] == "Completed"
        tpi.ssh(busy, "test -e /new-image")
        assert not any(state["drained"] for state in slurm(tpi).values())
        tpi("cluster", "destroy", "life", "--no-input")  # It holds the image.


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_create_and_destroy_are_finished_by_running_them_again(operator, how):
    def interrupt(at, *arguments):
        command = operator.start("cluster", *arguments)
        while at not in command.stderr.readline():
            assert command.poll() is None
        engine = operator.run(["pgrep", "-P", command.pid]).out.split()
        command.send_signal(how)
        if how == signal.SIGKILL:
            operator.run(["kill", "-9", *engine])
        command.communicate()
        until(lambda: operator.json("cluster", "info", "x")["status"] == "FAILED")

    interrupt(b"Configuring x-0", "create", "1xH100", "--name", "x", "--no-input")
    leftovers = operator.leftovers("x")
    assert operator.json("cluster", "create", "--no-input", "--name", "x")["status"] == "RUNNING"
    interrupt(b"Removing x-0", "destroy", "x", "--no-input")
    assert operator.json("cluster", "destroy", "x", "--no-input")["status"] == "DESTROYED"
    assert leftovers() == []


def test_many_clusters_at_once(operator):
    def statuses():
        return {cluster["id"]: cluster["status"] for cluster in operator.json("cluster", "list")}

    arguments = [
        "cluster",
        "create",
        "--no-input",
        "1xH100,1xL40S",
        "--count",
        "2",
        "--name",
        "w",
        "--command",
        "echo 'on' $(hostname)",
    ]
    made = operator.json(*arguments)
    assert [operator("job", "listen", cluster["job"]).out for cluster in made] == ["on w-1-0\n", "on w-2-0\n"]
    assert [cluster["job"] for cluster in operator.json(*arguments)] == [cluster["job"] for cluster in made]

    assert "needs --count" in operator("cluster", "stop", "--prefix", "w", status=2).err
    assert (
        "matches 2 clusters"
        in operator("cluster", "destroy", "--prefix", "w", "--count", "1", "--no-input", status=1).err
    )
    assert "w-1, w-2" in operator("cluster", "destroy", "--prefix", "w", "--count", "2", status=2).err
    operator("cluster", "edit", "w-2", "--deletion-protection", "true")
    assert "protection" in operator("cluster", "destroy", "--prefix", "w", "--count", "2", "--no-input", status=1).err
    assert statuses() == {"w-1": "RUNNING", "w-2": "RUNNING"}
    operator("cluster", "stop", "--prefix", "w", "--count", "5", "--no-input")
    assert statuses() == {"w-1": "STOPPED", "w-2": "STOPPED"}
    operator("cluster", "edit", "w-2", "--deletion-protection", "false")
    operator("cluster", "destroy", "--prefix", "w", "--count", "2", "--no-input")
    assert statuses() == {}
