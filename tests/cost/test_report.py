"""`tpi cost`, from saved readings and stacks."""

from tests.storage.stacks import cluster_stack, storage_stack
from tpi.clusters import meter_readings
from tpi.components.plugin.storage import StorageGuard
from tpi.cost import report as cost
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


def test_the_report_has_shared_storage_once_and_goes_on_through_a_stop(tmp_path, monkeypatch):
    def clock(hour):
        now = 1_798_000_000 + hour * 3600
        monkeypatch.setattr("time.time", lambda: now)
        return now

    guard = {}
    for hour, rate in ((0, 1), (5, 1), (10, 2)):
        clock(hour)
        guard = StorageGuard().update(guard, {"rate": {"per_hour": rate}})
    priced = {"size_gb": 100, "price_per_tb_month": 50}
    found = {
        "data": storage_stack("data", priced, rates=guard["rates"]),
        "old": storage_stack("old", priced),
        "free": storage_stack("free", {"size_gb": 1}),
        **{name: cluster_stack(name, "data", charges={"disks": 1}) for name in ("a", "b")},
    }
    workspace = Workspace.create(tmp_path / "gpu")
    monkeypatch.setattr(stacks, "read", lambda *_: found)
    monkeypatch.setattr(cost, "_read_meter", lambda *_: ("STOPPED", None))
    last = {"at": clock(10), "spans": {"c-0": [[clock(0), clock(10), 10]]}}
    last["charges"] = {"spans": {"disks": [[clock(0), clock(10), 1]]}, "open": ["disks"]}
    meter_readings.save(meter_readings.empty(found["a"].descriptor()) | last, workspace)
    clock(20)
    report = cost.report(workspace)
    assert [(row["id"], row["cost"], row["node_cost"], row["standing_cost"]) for row in report["clusters"]] == [
        ("a", 120, 100, 20),
        ("b", None, None, None),
    ]
    assert [(row["id"], row["cost"], row["clusters"]) for row in report["storage"]] == [
        ("data", 30, ["a", "b"]),
        ("old", None, []),
    ]
    assert (report["total"], report["unpriced"], report["unpriced_storage"]) == (150, ["b"], ["old"])
    assert [row["id"] for row in cost.report(workspace, "a")["storage"]] == ["data"]


def test_each_group_has_its_own_cost_and_idle_time(tmp_path, monkeypatch):
    def run(number, node, hours, share):
        job = {"slurm_id": number, "name": "plain", "user": "ada", "tags": []}
        return {**job, "started": 1, "ended": 1 + hours * 3600, "nodes": [node], "share": share}

    prices = {"a-jumphost": 0.1, "a-0": 60, "a-small-n0": 2, "a-own-n0": None}
    reading = meter_readings.empty(cluster_stack("a").descriptor()) | {
        "at": 36_001,
        "jumphosts": ["a-jumphost"],
        "spans": {node: [[1, 36_001, price]] for node, price in prices.items()},
        "groups": {"a-small-n0": "small", "a-own-n0": "own"},
        "runs": [run("1", "a-0", 4, 0.5), run("2", "a-small-n0", 9, 1), run("3", "a-own-n0", 5, 1)],
    }
    workspace = Workspace.create(tmp_path / "gpu")
    monkeypatch.setattr(stacks, "read", lambda *_: {})
    meter_readings.save(reading, workspace)
    report = cost.report(workspace)
    assert [(row["group"], row["cost"], row["idle_cost"], row["idle_share"]) for row in report["groups"]] == [
        ("base", 600, 480, 0.8),
        ("own", None, None, 0.5),
        ("small", 20, 2, 0.1),
    ]
    assert [(row["groups"], row["cost"]) for row in report["jobs"]] == [
        (["base"], 120),
        (["small"], 18),
        (["own"], None),
    ]
    assert (report["total"], report["unpriced"]) == (620, ["a"])
