"""`tpi.yaml`."""

import pytest

from tests.support.client import write_files
from tpi.errors import BadInput
from tpi.lifecycle import cluster_stacks as clusters
from tpi.lifecycle import storage_stacks as storage
from tpi.workspace import defaults


def test_defaults_are_checked_where_they_are_written(workspace):
    write_files(workspace.root, {"tpi.yaml": "defaults:\n  nodes: 2\n"})
    assert defaults.read(workspace) == {"nodes": 2}
    write_files(workspace.root, {"tpi.yaml": "defaults:\n  node: 2\n"})
    with pytest.raises(BadInput, match=r"tpi\.yaml:2: defaults\.node = 2: unknown key"):
        defaults.read(workspace)


def test_create_keeps_what_a_file_has_and_adds_nothing_that_it_leaves_to_defaults(workspace):
    files = {
        "stacks/Pulumi.a.yaml": "config: {tpi:storage: {size_gb: 10}}",
        "stacks/Pulumi.b.yaml": "config: {tpi:storage: {type: object, s3: {bucket: ours, existing: true}}}",
        "stacks/Pulumi.c.yaml": "config: {tpi:cluster: {instance_type: 1xH100}}",
    }
    write_files(workspace.root, files)
    assert storage.plan(workspace, "a", {})[1].size_gb == 10
    s3 = storage.plan(workspace, "b", {"s3": {"endpoint": "https://s3.example.invalid"}})[1].s3
    assert (s3.bucket, s3.existing, s3.endpoint) == ("ours", True, "https://s3.example.invalid")
    assert "admins" not in clusters.plan(workspace, "c", {})[0].table("tpi:cluster")


def test_a_budget_in_the_defaults_needs_no_price_yet(workspace):
    write_files(workspace.root, {"tpi.yaml": "defaults: {budget: 100}"})
    assert defaults.read(workspace) == {"budget": 100}
