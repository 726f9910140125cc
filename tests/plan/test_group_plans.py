"""What a plan says of groups, and how the policy counts them."""

import pytest

from tests.plan.samples import ADMIN
from tests.support.client import write_files

SMALL = {"instance_type": "1xL40S", "nodes": 2}
PODS = {"context": "lab", "namespace": "ml"}
ON_KUBERNETES = {"provider": "kubernetes", "instance_type": "8xH100", "image": "x:1", "admins": [ADMIN]}


def test_a_plan_names_the_group_that_changes_with_its_price_and_its_nodes(train):
    train.edit_stack("train", groups={"small": SMALL})
    entry = train.entry()
    assert entry["summary"] == "2 x 8xH200 (base), 0 → 2 x 1xL40S (small)"
    assert (entry["effects"], entry["data_at_risk"]) == (["train-small-n0, train-small-n1 are added"], [])
    assert "Group 'small', 2 x 1xL40S: $3.72 an hour, $2,717.06 a month (list price)." in entry["notes"]
    added = entry["cost"]["after"]["per_hour"] - entry["cost"]["before"]["per_hour"]
    assert added == pytest.approx(2 * 1.861 + 400 * 0.08 / 730, abs=0.001)

    train.commit()
    train.edit_stack("train", groups={"small": SMALL | {"aws": {"purchase": "spot"}}})
    assert train.entry()["effects"] == ["train-small-n0, train-small-n1 are replaced"]
    train.edit_stack("train", groups={"small": SMALL | {"instance_type": "1xH100"}})
    assert train.entry()["summary"] == "2 x 8xH200 (base), 2 x 1xL40S → 2 x 1xH100 (small)"
    train.edit_stack("train", groups=None)
    entry = train.entry()
    assert entry["summary"] == "2 x 8xH200 (base), 2 → 0 x 1xL40S (small)"
    assert "own disks of train-small-n0, train-small-n1," in entry["data_at_risk"][0]


def test_the_pods_of_one_group_are_replaced_without_those_of_another(repo):
    repo.edit_stack("k", **ON_KUBERNETES, kubernetes=PODS, groups={"small": SMALL})
    repo.commit()
    repo.edit_stack("k", groups={"small": SMALL | {"kubernetes": {"node_selector": {"pool": "b"}}}})
    assert repo.entry()["effects"] == ["k-small-n0, k-small-n1 are replaced"]
    repo.edit_stack("k", groups={"small": SMALL}, kubernetes=PODS | {"shm": "1GB"})
    assert "small" not in repo.entry()["effects"][0]
    repo.edit_stack("k", kubernetes=PODS | {"priority_class": "high"})
    assert repo.entry()["effects"] == ["k-jumphost, k-0, k-small-n0, k-small-n1 are replaced"]


@pytest.mark.parametrize(
    ("rule", "breaking", "message"),
    [
        ("max_stack_cost_per_hour: 200", {"nodes": 64}, "is more than $200"),
        ("max_stack_cost_per_hour: 200", {"nodes": 64, "price_per_node_hour": 0}, "is more than $200"),
        ("max_workspace_cost_per_hour: 200", {"nodes": 64}, "the workspace would cost"),
        ("max_stack_cost_per_hour: 200", {"instance_type": "p4d.24xlarge"}, "Set `groups.small.price_per_node_hour`"),
        ("allowed_types: ['*xH200', g6e.*]", {"instance_type": "8xB200"}, "Group 'small': 8xB200 is not among"),
        ("require_idle_stop: true", {"idle_stop": "never"}, "set `groups.small.idle_stop: 30m`"),
        ("max_idle_stop: 1h", {"idle_stop": "2h"}, "set `groups.small.idle_stop: 1h`"),
    ],
)
def test_no_group_gets_round_the_policy(train, rule, breaking, message):
    write_files(train.cwd, {"policy.yaml": rule})
    train.commit()
    train.edit_stack("train", idle_stop="1h", groups={"small": SMALL | breaking})
    assert message in train.tpi("plan", "--base", "HEAD", status=1)
    train.edit_stack("train", groups={"small": SMALL})
    assert train.plan()["status"] == "CHANGED"


def test_a_group_with_only_a_reference_price_hides_no_others_from_a_limit_or_a_budget(repo):
    write_files(repo.cwd, {"policy.yaml": "max_stack_cost_per_hour: 10"})
    repo.commit()
    repo.edit_stack("k", **ON_KUBERNETES, kubernetes=PODS, price_per_node_hour=20, groups={"small": SMALL})
    assert "$20.00 is more than $10.00" in repo.tpi("plan", "--base", "HEAD", status=1)
    repo.edit_stack("k", price_per_node_hour=9)
    entry = repo.entry()
    assert (entry["cost"]["after"]["per_hour"], entry["cost"]["after"]["basis"]) == (9, "stack")
    assert entry["notes"][1].endswith("2 x 1xL40S: $2.98 an hour, $2,175.40 a month (reference price, not spend).")
    repo.edit_stack("k", budget=100)
    assert "Set `groups.small.price_per_node_hour`, to 0 if it is free" in repo.tpi("plan", "--base", "HEAD", status=1)


def test_a_group_that_stops_inheriting_the_idle_stop_is_a_change(train):
    write_files(train.cwd, {"policy.yaml": "require_idle_stop: true"})
    train.edit_stack("train", idle_stop="1h", groups={"small": SMALL})
    train.commit()
    train.edit_stack("train", groups={"small": SMALL | {"idle_stop": "never"}})
    shown = train.tpi("plan", "--base", "HEAD", status=1)
    assert "groups.small.idle_stop: 1h →" in shown
    assert "set `groups.small.idle_stop: 30m`" in shown


def test_a_reservation_does_not_move_to_another_group_in_one_edit(train):
    reserved = SMALL | {"aws": {"purchase": "reservation", "reservation": "cr-0123456789abcdef0"}}
    train.edit_stack("train", groups={"small": reserved})
    train.commit()
    train.edit_stack("train", groups={"little": reserved})
    assert "the nodes of 'small' hold the places" in " ".join(train.tpi("plan", "--base", "HEAD", status=1).split())


def test_a_group_with_no_price_is_named_and_hides_no_others(train):
    block = SMALL | {"aws": {"purchase": "capacity-block", "reservation": "cr-0123456789abcdef0"}}
    train.edit_stack("train", groups={"small": block})
    entry = train.entry()
    assert entry["cost"]["after"]["per_hour"] == pytest.approx(
        entry["cost"]["before"]["per_hour"] + 400 * 0.08 / 730, abs=0.001
    )
    assert "Group 'small', 2 x 1xL40S: unknown." in entry["notes"]
