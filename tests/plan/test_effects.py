"""What a plan says that an edit does to machines and data."""

import pytest

from tests.plan.samples import AWS


@pytest.mark.parametrize(
    ("edit", "effect", "risk"),
    [
        ({"nodes": 1, "jumphost": True}, "train-1 is deleted", "own disks of train-1,"),
        ({"instance_type": "8xH100"}, "train-0, train-1 are replaced", "own disks of train-0, train-1,"),
        ({"image": "ami-0123456789abcdef0"}, "train-jumphost, train-0, train-1 are replaced", "of train-jumphost"),
    ],
)
def test_lost_machines_and_their_data_are_named(train, edit, effect, risk):
    train.edit_stack("train", **edit)
    entry = train.entry()
    assert entry["effects"][0] == effect
    assert risk in entry["data_at_risk"][0]
    assert "Which running jobs" in " ".join(entry["unknown"])
    assert ("has a tested system" in entry["unknown"][0]) == ("image" in edit)


def test_a_reservation_is_said_to_save_nothing(train):
    train.edit_stack(
        "train", idle_stop="1h", aws=AWS | {"purchase": "reservation", "reservation": "cr-0123456789abcdef0"}
    )
    assert "saves nothing" in train.entry()["effects"][-1]
