"""The readings that the client keeps."""

import pytest

from tpi.clusters import activity, meter_readings, stop_reason
from tpi.clusters.standing_charges import Ends
from tpi.formats.descriptor import Descriptor, Node
from tpi.workspace.folder import Workspace

CLUSTER = Descriptor("c", "u", "local", [Node("c-0", "", 22, "")], charges={"disks": 1})
IDLE = {"format": 1, "why": "idle", "kept": None, "at": 50, "spent": 2, "budget": None}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000)
    monkeypatch.setattr(activity, "is_on", lambda *_: False)
    return Workspace.create(tmp_path / "gpu")


def test_a_stop_counts_the_nodes_that_were_on_until_now(workspace):
    spans = {"on": [[0, 100, 1]], "off": [[0, 40, 1]]}
    meter_readings.save_at_stop(meter_readings.empty(CLUSTER) | {"at": 100, "spans": spans}, workspace, 990)
    (saved,) = meter_readings.saved(workspace, [])
    assert (saved["at"], saved["spans"]) == (110, {"on": [[0, 110, 1]], "off": [[0, 40, 1]]})


@pytest.mark.parametrize("reason", [IDLE, None])
def test_a_destroy_keeps_why_it_had_stopped_and_ends_its_charges(workspace, monkeypatch, reason):
    monkeypatch.setattr(stop_reason, "read", lambda _: reason)
    meter_readings.save(meter_readings.empty(CLUSTER), workspace)
    meter_readings.save_before_destroy(CLUSTER, workspace)
    (saved,) = meter_readings.saved(workspace, [])
    assert meter_readings.saved_stop_reason(saved) == reason
    assert meter_readings.saved_ends(saved) == Ends(1000, disks_rate=1)


def test_a_damaged_reading_holds_up_neither_a_destroy_nor_the_others(workspace):
    meter_readings.save(meter_readings.empty(CLUSTER) | {"uuid": "other"}, workspace)
    (workspace.state_folder() / "usage" / "u.json").write_text("{")
    meter_readings.save_before_destroy(CLUSTER, workspace)
    warnings = []
    assert [reading["uuid"] for reading in meter_readings.saved(workspace, warnings)] == ["other"]
    assert "u.json is damaged" in warnings[0]
