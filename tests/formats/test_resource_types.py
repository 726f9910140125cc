"""Pulumi's state as a release wrote it, on providers that the upgrade test does not run.

states-a957f16.json has tpi's resources as that release's GpuCluster registers them under Pulumi's mocks, each cluster
with a jumphost and two workers.
"""

import json
from pathlib import Path

import pytest

from tpi.clusters import known, status
from tpi.formats import resource_types
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

STATES = Path(__file__).with_name("states-a957f16.json").read_text()


def released(provider):
    return Stack("c", True, json.loads(STATES)[provider])


@pytest.mark.parametrize("provider", ["aws", "ssh"])
def test_every_resource_of_a_released_cluster_can_be_read(provider):
    stack = released(provider)
    types = [each for each in vars(resource_types).values() if isinstance(each, resource_types.ResourceType)]
    assert sum(len(stack.outputs(each)) for each in types) == 6
    assert [node.name for node in stack.descriptor().nodes] == ["c-jumphost", "c-0", "c-1"]
    assert stack.identity["provider"] == provider


def test_a_damaged_stack_is_listed_as_failed_and_its_jobs_stay_in_reach(monkeypatch, tmp_path):
    workspace, stack = Workspace(tmp_path), released("ssh")
    monkeypatch.setattr(stacks, "read", lambda *_: {"c": stack})
    (sound,) = status.list_clusters(workspace)
    config = next(each for each in stack.resources if each["type"] == resource_types.CLUSTER_CONFIG)
    config["outputs"]["descriptor"]["nodes"][0]["port"] = "twenty-two"
    (damaged,) = status.list_clusters(workspace)
    assert (damaged["status"], damaged["reason"]) == (
        "FAILED",
        "A cluster's descriptor is damaged: nodes.0.port is not a number.",
    )
    assert [cluster.uuid for cluster in known.cached(workspace)] == [sound["uuid"]]
