"""The `ssh` provider on two machines that differ: one with GPUs, and one without."""

import pytest

from tests.support.client import Client
from tests.support.guests import Guests

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


@pytest.fixture
def mixed(tmp_path):
    with Guests(tmp_path).running() as guests:
        guests.give_gpus("vm1")
        client = Client(tmp_path / "home", TPI_SSH_KEY=guests.key)
        client("init")
        client.edit_stack(
            "lab", provider="ssh", instance_type="2xH100", price_per_node_hour=5, ssh={"hosts": guests.hosts}
        )
        yield client
        client.clean_up()


def test_machines_are_grouped_by_what_is_found_and_a_job_runs_on_its_kind(mixed, project):
    assert "Found 4xCPU on 10.77.0.2: group '4xcpu'" in mixed("cluster", "create", "--no-input", "--name", "lab").err
    assert mixed.ssh("lab", "sinfo --noheader --format='%R %N %G' --partition=base,4xcpu | sort").splitlines() == [
        "4xcpu lab-1 (null)",
        "base lab-0 gpu:h100:2",
    ]
    show = ["echo $(hostname) $CUDA_VISIBLE_DEVICES"]
    assert mixed.output(project, show, instance_type="2xH100") == "vm1 0,1\n"
    assert mixed.output(project, show, instance_type="4xCPU") == "vm2\n"
    assert mixed.ssh("lab", "srun --mem=99 hostname; srun --mem=99 --gpus=1 hostname").split() == ["vm2", "vm1"]
    assert sorted(row["group"] for row in mixed.json("cost", "lab")["groups"]) == ["4xcpu", "base"]
    assert "about $5.00/h, without the unpriced nodes of 4xcpu" in mixed("cluster", "info", "lab").out
    assert mixed.json("plan")["cost"]["after"] == {"per_hour": 5, "per_month": 3650, "left_out": ["lab"]}
    mixed.pulumi("preview", "--stack", "lab", "--expect-no-changes")
