"""`tpi cluster …`."""

import os
import shutil
import signal

import pytest

from tests.support import conformance
from tests.support.client import job_file, new_key, until


def test_a_single_node_cluster_from_create_to_destroy(operator, project):
    tpi = operator
    new_key(project / "key")
    made = tpi.but(USER="Ada", LOGNAME="Ada").json(
        "cluster", "create", "--no-input", "-t", "8xh100", "-i", project / "key.pub"
    )
    name, leftovers = made["id"], tpi.leftovers(made["id"])
    assert (made["status"], made["instance_type"], made["users"]) == ("RUNNING", "8xH100", ["ada"])
    assert [node["name"] for node in made["nodes"]] == [f"{name}-0"]
    assert [(found["id"], found["status"]) for found in tpi.json("cluster", "ls")] == [(name, "RUNNING")]
    assert "placeholder GPUs" in tpi("cluster", "info", name).out
    assert "exists" in tpi("cluster", "create", "--no-input", "1xH100", "--name", name, status=1).err
    assert "names a node" in tpi("cluster", "create", "--no-input", "1xH100", "--name", f"{name}-0", status=2).err
    conformance.check(tpi, name)

    ada = tpi.but(TPI_SSH_KEY=project / "key")
    job = ada.push(project, ["echo $USER $CUDA_VISIBLE_DEVICES", "sleep 600"])
    ada.await_log(job, "ada 0,1,2,3,4,5,6,7")

    refused = tpi("cluster", "destroy", name, status=2).err
    assert f"{job} (ada)" in refused
    assert "--no-input" in refused
    assert ada.info(job)["status"] == "Running"
    assert tpi.json("cluster", "destroy", name, "--no-input")["status"] == "DESTROYED"
    assert leftovers() == []
    assert tpi.json("cluster", "list") == []
    assert "has since been destroyed" in ada("job", "info", job, status=1).err


@pytest.mark.slow
def test_deletion_protection_holds_however_destroy_is_asked_for(operator):
    operator("cluster", "create", "--no-input", "1xH100", "--name", "p", "--deletion-protection")
    leftovers = operator.leftovers("p")
    before = leftovers()
    assert "deletion protection" in operator("cluster", "destroy", "p", "--no-input", status=1).err
    operator.edit_stack("p", deletion_protection=False)  # Not applied yet.
    for flags in (["--preview-only"], ["--yes"]):
        refused = operator.pulumi("destroy", "--stack", "p", *flags, status=1).text
        assert '::p/deletion_protection" cannot be deleted' in refused
    for flags in (["--skip-preview"], ["--skip-preview", "--continue-on-error"]):
        assert "deletion protection" in operator.pulumi("destroy", "--yes", "--stack", "p", *flags, status=1).text
    assert leftovers() == before
    operator.up("p")
    operator("cluster", "destroy", "p", "--no-input")
    assert leftovers() == []


@pytest.mark.slow
def test_two_workspaces_with_one_stack_name_stay_apart(operator, project, tmp_path):
    first = operator.but(TPI_SAME_NAME="")
    one = first.json("cluster", "create", "--no-input", "1xH100", "--name", "same")
    shutil.copytree(first.cwd, first.home / "copy")
    second = first.but(cwd=first.home / "copy")
    assert second.json("cluster", "info", "same")["status"] == "PENDING"

    # A shell that still has the first workspace's variables.
    stale = first.json("env")
    refused = second.but(**stale).run(["pulumi", "destroy", "--yes", "--stack", "same"], status=None)
    assert refused.returncode
    two = second.but(**stale).json("cluster", "create", "--no-input", "--name", "same")
    assert one["uuid"] != two["uuid"]
    refused = second.but(**stale).run(["pulumi", "destroy", "--yes", "--stack", "same"], status=None)
    assert "another workspace" in refused.text

    job = first.push(project, ["touch ~/first"])
    assert second.finish(job)["status"] == "Completed"  # An id finds its job from anywhere.
    second.ssh("same", "test ! -e ~/first")
    second("cluster", "destroy", "same", "--no-input")
    first.cwd.rename(first.home / "moved")
    assert first.but(cwd=first.home / "moved").ssh("same", "ls ~/first").endswith("first")


@pytest.mark.slow
def test_push_with_several_clusters_lists_them(operator, project):
    for name in ("one", "two"):
        operator("cluster", "create", "--no-input", "1xL40S", "--name", name)
    file = job_file(project, ["hostname"])
    refused = operator("job", "push", file, status=2).err
    assert "one  (1 x 1xL40S)" in refused
    assert "two  (1 x 1xL40S)" in refused
    assert "Did you mean 'two'?" in operator("job", "push", file, "twoo", status=1).err
    assert operator.but(TPI_CLUSTER_ID="two").json("job", "push", file)["cluster"] == "two"
    assert operator.but(TPI_CLUSTER_ID="two").json("job", "push", file, "one")["cluster"] == "one"

    operator.engine("two", "kill", "two-0")
    listed = operator("job", "list")
    assert " one " in listed.out
    assert "Cannot reach two-0" in listed.err


@pytest.mark.slow
def test_a_node_with_another_host_key_is_refused(operator, project):
    operator("cluster", "create", "--no-input", "1xH100", "--name", "k")
    swap = "rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key"
    operator.ssh("k", f'sudo sh -c "{swap}"')
    operator.engine("k", "restart", "k-0")
    file = job_file(project, ["true"])
    until(lambda: "another host key" in operator("job", "push", file, status=1).err)


@pytest.mark.parametrize("then", ["create", "destroy"])
@pytest.mark.slow
def test_a_create_that_is_killed_can_be_finished_or_swept_up(operator, project, then):
    creating = operator.start("cluster", "create", "--no-input", "1xH100", "-n", "2", "--name", "x")
    while b"Starting x-" not in creating.stderr.readline():
        assert creating.poll() is None
    local, leftovers = operator.machines("x"), operator.leftovers("x")
    until(lambda: local.existing("container"))
    (engine,) = operator.run(["pgrep", "-P", creating.pid]).out.split()
    creating.kill()
    os.kill(int(engine), signal.SIGKILL)
    creating.communicate()
    until(lambda: operator.json("cluster", "info", "x")["status"] == "FAILED")

    if then == "create":
        assert operator.json("cluster", "create", "--no-input", "--name", "x")["status"] == "RUNNING"
        assert len(local.existing("container")) == 3
        assert operator.finish(operator.push(project, ["true"]))["status"] == "Completed"
    operator("cluster", "destroy", "x", "--no-input")
    assert leftovers() == []
