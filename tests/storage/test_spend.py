"""What storage has cost, and whose budget it counts against. The AWS provider's tests have its measured sizes."""

from tests.storage.stacks import cluster_stack, storage_stack
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate
from tpi.storage import spend
from tpi.workspace.folder import Workspace


def test_shared_storage_counts_against_one_budget():
    spec = validate(
        ClusterSpec, {"instance_type": "2xH100", "price_per_node_hour": 1, "budget": 9, "storage": "data"}, ""
    )
    found = {"data": storage_stack("data", {"size_gb": 730, "price_per_tb_month": 100}), "a": cluster_stack("a")}
    counted = spend.in_budget(found, "b", spec)
    assert counted == {"u-data": {"per_hour": 0.1}}
    found["b"] = cluster_stack("b", charges={"storage": counted})
    assert [spend.in_budget(found, name, spec) for name in "ab"] == [{}, counted]
    found["a"] = cluster_stack("a", charges={"storage": counted})  # Both were made at once.
    assert [spend.in_budget(found, name, spec) for name in "ab"] == [counted, {}]
    assert [spend.why_outdated(found, name, spec) for name in "ab"] == [
        None,
        "the storage that its budget counts has changed",
    ]


def test_a_damaged_reading_of_destroyed_storage_is_a_warning(tmp_path):
    workspace, warnings = Workspace.create(tmp_path / "gpu"), []
    whole = {"id": "a", "uuid": "a", "spans": [[0, 1, None]]}
    for reading in (whole, {"uuid": "b"}):
        spend.save_last(reading, workspace)
    assert spend.read_destroyed(workspace, warnings) == [whole]
    assert "b.json is damaged" in warnings[0]
