"""Commands say what they wait for, and give up, when a part of a real cluster hangs."""

import pytest

from tests.support.client import job_file

pytestmark = pytest.mark.slow


def test_a_hung_controller_is_named_and_a_paused_node_is_given_up(operator, project):
    operator("cluster", "create", "2xH100", "-n", "2", "--no-input", "--name", "still")
    job = operator.running(project, ["sleep 600"], gpus=0)
    operator.ssh("still", "sudo systemctl kill --signal STOP slurmctld")
    assert "Waiting for Slurm's controller, on still-jumphost..." in operator("job", "info", job).err
    operator.ssh("still", "sudo systemctl kill --signal CONT slurmctld")

    assert operator.ssh("still-0", "hostname; exit 7", status=7) == "still-0"
    operator.engine("still", "pause", "still-0")
    assert "Waiting for still-0 to answer..." in operator("ssh", "still-0", "true", status=255).err
    operator.engine("still", "unpause", "still-0")

    operator.engine("still", "pause", "still-jumphost")
    commands = [("job", "info", job), ("job", "list"), ("job", "pull", job), ("job", "wait", job), ("ssh", "still")]
    started = [operator.start(*command) for command in commands]
    for command, process in zip(commands, started, strict=True):
        first, *_, last = process.communicate()[1].decode().splitlines()
        assert first == "Waiting for still-jumphost to answer...", command
        assert last.startswith(("error: No answer from still-jumphost", "error: Cannot reach still-jumphost")), command
        assert process.returncode == (255 if command[0] == "ssh" else 1)
    operator.engine("still", "unpause", "still-jumphost")
    assert operator("job", "push", job_file(project, ["true"], gpus=0)).out.startswith("j-")
