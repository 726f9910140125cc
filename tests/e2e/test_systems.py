"""A cluster keeps its system until its stack asks, and then gets a newer Slurm without losing a job."""

import shutil

import pytest

from tests.support import bare, releases
from tests.support.client import Client, gate, in_a_workspace, until, write_files
from tpi.providers import node_image
from tpi.tools.containers import Engine

pytestmark = [pytest.mark.slow, pytest.mark.in_order, pytest.mark.timeout(1800)]

LOGIN = "up-jumphost"
FAILS_ON_UBUNTU = """
from pyinfra.operations import server

server.shell(name="Need Debian", commands=["! grep -qx ID=ubuntu /etc/os-release"])
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The operator of `up`, which the first release made with one worker and no `image`."""
    client = in_a_workspace(tmp_path_factory.mktemp("up"))
    old = Client(client.home, client.cwd, releases.install(releases.RELEASES[0]))
    try:
        old("cluster", "create", "1xH100", "--jumphost", "--no-input", "--name", "up")
        client.finished = old.push(client.home / "first", ["echo kept | tee ~/notes"])
        assert old.finish(client.finished)["status"] == "Completed"
        yield client
    finally:
        client.clean_up()


def slurms(lab):
    """The version on the login node, and then on each worker."""
    return [lab.ssh(node, "sinfo --version").split()[1][:5] for node in (LOGIN, "up-0", "up-1")]


def containers(lab):
    return lab.engine("up", "inspect --format={{.Id}}{{.State.StartedAt}}", LOGIN, "up-0", "up-1")


def accounted(lab):
    rows = lab.ssh(
        "up", "sacct --allocations --noheader --parsable2 --starttime=now-1days --format=JobID,JobName,State"
    )
    return [tuple(row.split("|")) for row in rows.splitlines()]


def test_nodes_that_are_added_or_replaced_keep_debian_12_also_after_an_adoption(lab):
    lab("cluster", "edit", "up", "-n", "2")
    lost = lab.lose_state()
    lab("state", "adopt", "up", "--take", "--no-input")
    shutil.rmtree(lost)
    lab("cluster", "replace", "up-0", "--no-input")
    assert slurms(lab) == ["22.05"] * 3
    assert sorted(lab.ssh("up", "srun -N2 --job-name=on-22 hostname").split()) == ["up-0", "up-1"]


def test_what_slurm_cannot_do_is_refused_before_anything_changes(lab):
    engine, untested = Engine.default(), "localhost/tpi-test-untested:1"
    before = containers(lab)
    lab.edit_stack("up", image="debian:13")
    for refusal in (lab("plan", status=1).out, lab.up("up", status=None).out):
        assert "`tpi cluster edit up --image ubuntu:24.04 --wait`" in refusal
    lab.edit_stack("up", image=None)

    own = node_image.debian(engine, print)  # Its name does not tell tpi what it has.
    assert "Debian 13 (Slurm 24.11) cannot read" in lab("cluster", "edit", "up", "--image", own, status=1).err
    node_image.build(engine, own, untested, "sed -i 's/^VERSION_ID=.*/VERSION_ID=11/' /usr/lib/os-release", print)
    try:
        refusal = lab("cluster", "edit", "up", "--image", untested, status=1).err
    finally:
        engine.call("rmi", untested)
    assert "has debian 11, on which tpi is not tested" in refusal
    assert containers(lab) == before
    assert lab.ssh("up", "sinfo --noheader --partition=main --format=%t") == "idle"


def test_an_image_on_which_a_deploy_fails_is_undone(lab):
    write_files(lab.cwd, {"site/debian.py": FAILS_ON_UBUNTU})
    lab.edit_stack("up", deploys=["site/debian.py"])
    assert "ID=ubuntu" in lab("cluster", "edit", "up", "--image", bare.ubuntu(Engine.default()), status=1).err
    lab.edit_stack("up", deploys=None)
    assert slurms(lab) == ["22.05"] * 3
    lab.ssh("up", "srun -N2 --job-name=undone true")
    until(lambda: {"on-22", "undone"} <= {name for _, name, _ in accounted(lab)})


def test_the_way_through_ubuntu_keeps_jobs_homes_and_accounting(lab, project):
    running = lab.running(project, [gate(".go-on"), "echo went on"])
    busy = lab.ssh("up", "squeue --all --noheader --states=R --format=%N")
    held = lab.ssh("up", "sbatch --parsable --hold --job-name=held --output=held.out --wrap 'srun sinfo --version'")

    lab("cluster", "edit", "up", "--image", bare.ubuntu(Engine.default()))
    assert slurms(lab) == ["23.11", *("22.05" if node == busy else "23.11" for node in ("up-0", "up-1"))]
    assert lab.output(project, ["cat ~/notes"]) == "kept\n"
    assert f"has yet to reach {busy}" in lab("cluster", "edit", "up", "--image", "debian:13", status=1).err
    lab.ssh("up", "touch .go-on")
    assert lab("job", "listen", running).out == "begun\nwent on\n"
    lab("cluster", "edit", "up", "--wait")

    # An srun lives on the login node, and no worker may go before the controller.
    session = lab.start("ssh", "up", "--", f"srun --job-name=session sh -c 'echo begun; {gate('.leave')}'")
    assert session.stdout.readline() == b"begun\n"
    lab("cluster", "edit", "up", "--image", "debian:13")
    assert slurms(lab) == ["23.11"] * 3
    lab.ssh("up", "touch .leave")
    assert session.wait() == 0
    lab("cluster", "edit", "up", "--wait")
    assert slurms(lab) == ["24.11"] * 3

    lab.ssh("up", f"scontrol release {held}")
    until(lambda: (held, "held", "COMPLETED") in accounted(lab))
    assert "24.11" in lab.ssh("up", "cat held.out")
    assert lab.output(project, ["cat ~/notes"], nodes=2).count("kept") == 2
    assert lab.log(lab.finished) == "kept\n"
    assert {"on-22", running, "session"} <= {name for _, name, state in accounted(lab) if state == "COMPLETED"}
    ids = lab.ssh("up", "sudo jq -r .slurm_id /var/lib/tpi/cluster/ledger.jsonl").split()
    assert len(ids) == len(set(ids)) == 8


def test_it_keeps_debian_13_without_the_key_and_cannot_go_back(lab):
    assert "Slurm never goes back" in lab("cluster", "edit", "up", "--image", "debian:12", status=1).err
    before = containers(lab)
    lab("cluster", "edit", "up", "--image", "")
    assert containers(lab) == before
