import time

import pytest

from tpi.formats import layout
from tpi.node.jobs import maintenance
from tpi.node.runner import cluster_settings


@pytest.mark.parametrize(
    ("shown", "recorded", "minutes"),
    [
        ({}, {}, 75),
        ({}, {"time_limit": 3000}, 65),
        ({}, {"time_limit": 2700}, None),  # It has had its 15 minutes from the start.
        ({}, {"time_limit": 10**9}, 75),
        ({}, {"time_limit": None}, 75),
        ({}, {"slurm_id": "8"}, None),
        ({"admin_comment": "tpi:extended"}, {"time_limit": 10**9}, None),
        ({"admin_comment": "tpi:passing - 1:15:00 - 2", "TimeLimit": "2:00"}, {}, None),  # Its own limit comes first.
    ],
)
def test_a_job_gets_its_time_to_save_once_whatever_its_owners_limit_has_become(
    monkeypatch, tmp_path, shown, recorded, minutes
):
    job = {"JobID": "7", "UserName": "ada", "Name": "j-4k7q2m9xw3ab", "Comment": "", "admin_comment": ""}
    job |= {"StartTime": "1", "EndTime": str(int(time.time()) + 60), "TimeLimit": "1:00:00"} | shown
    updates = []
    monkeypatch.setattr(layout, "DESCRIPTOR", tmp_path / "none")
    monkeypatch.setattr(maintenance.slurm, "rows", lambda *_: [job])
    monkeypatch.setattr(maintenance.slurm, "update_job", lambda *settings: updates.append(settings))
    monkeypatch.setattr(maintenance, "ask_as", lambda *_: {"job": {"slurm_id": "7", "time_limit": 3600} | recorded})
    maintenance._extend_time_limits()
    assert updates == ([("7", f"TimeLimit={minutes}", "AdminComment=tpi:extended")] if minutes else [])


def test_the_runner_stops_a_job_at_a_limit_that_is_newer_than_its_push(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "DESCRIPTOR", tmp_path / "cluster")
    layout.DESCRIPTOR.write_text('{"scheduling": {"limits": {"ada": {"time": 60, "gpus": 1}}}}')
    asked = ("ada", None), ("ada", 90), ("ada", 30), ("bob", 90), ("bob", None)
    assert [cluster_settings.time_limit(*each) for each in asked] == [60, 60, 30, 90, None]
