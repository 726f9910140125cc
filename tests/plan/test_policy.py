"""The workspace's policy, as a plan enforces it."""

import pytest

from tests.plan.samples import AWS
from tests.support.client import write_files


@pytest.mark.parametrize(
    ("rule", "breaking", "keeping"),
    [
        ("max_stack_cost_per_hour: 200", {"nodes": 4}, {"nodes": 3}),
        ("max_stack_cost_per_hour: 200", {"nodes": 64, "price_per_node_hour": 0}, {"nodes": 3}),
        ("max_workspace_cost_per_hour: 100", {"nodes": 3}, {"nodes": 1, "jumphost": True}),
        ("max_stack_cost_per_hour: 200", {"instance_type": "p4d.24xlarge"}, {"price_per_node_hour": 22}),
        ("allowed_types: ['*xH200', p5.48xlarge]", {"instance_type": "8xB200"}, {"instance_type": "8xH100"}),
        ("allowed_regions: eu-west-1", {"name": "x"}, None),
        ("require_deletion_protection: true", {"name": "x"}, {"deletion_protection": True}),
        ("require_idle_stop: true", {"idle_stop": False, "name": "x"}, {"idle_stop": "2h"}),
        ("max_idle_stop: 1h", {"idle_stop": "2h"}, {"idle_stop": "1h"}),
        ("forbid_open_ssh: true", {"aws": AWS | {"ssh_from": "0.0.0.0/0"}}, {"aws": AWS | {"ssh_from": "10.0.0.0/8"}}),
        ("forbid_open_ssh: true", {"aws": AWS | {"ssh_from": ["0.0.0.0/1", "128.0.0.0/2"]}}, {"aws": AWS}),
    ],
)
def test_each_rule_of_the_policy(train, rule, breaking, keeping):
    write_files(train.cwd, {"policy.yaml": rule})
    train.commit()
    train.edit_stack("train", **breaking)
    assert "policy.yaml: " in train.tpi("plan", "--base", "HEAD", status=1)
    if keeping:
        train.edit_stack("train", **keeping)
        assert train.plan()["status"] != "REFUSED"


def test_a_new_policy_is_shown_and_held_against_stacks_that_did_not_change(train):
    write_files(train.cwd, {"policy.yaml": "require_idle_stop: true\n"})
    plan = train.plan(status=1)
    assert (plan["policy"], plan["stacks"][0]["status"]) == (["require_idle_stop: false → true"], "REFUSED")
    write_files(train.cwd, {"policy.yaml": "require_idle_stop: true\nexempt: {train: require_idle_stop}\n"})
    assert train.plan()["status"] == "CHANGED"
    write_files(train.cwd, {"policy.yaml": "max_stack_cost_per_hour:\n"})
    assert "would limit nothing" in train.plan(status=1)["refused"][0]
    write_files(train.cwd, {"policy.yaml": "require_idle_stp: true\n"})
    assert "Did you mean 'require_idle_stop'?" in train.plan(status=1)["refused"][0]
