"""Whole plans against a commit, which need no engine. tests/e2e/test_review.py has those against the state."""

import pytest

from tests.plan.samples import AWS, OWN, TRAIN
from tests.support.client import public_key, write_files


def test_a_resize_is_told_in_nodes_and_dollars(train):
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode").endswith("No changes.\n")
    train.edit_stack("train", nodes=4)
    shown = train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=3)
    assert shown.startswith("train: 2 → 4 x 8xH200\n")
    assert "before: $126.75 an hour, $92,529.39 a month (list price)" in shown
    assert "after: $253.39 an hour, $184,973.55 a month (list price)" in shown
    assert "train-2, train-3 are added" in shown
    assert "no state or credentials" in shown
    assert train.plan()["cost"]["after"] == {"per_hour": 253.4384, "per_month": 185_010.03, "left_out": []}


def test_a_plan_of_files_asks_aws_nothing_and_says_what_that_leaves_open(train, monkeypatch):
    monkeypatch.delattr("tpi.providers.aws.price_list.quote_once")
    train.edit_stack("train", instance_type="p4d.24xlarge", budget=10, aws=AWS | {"purchase": "spot"})
    entry = train.entry()
    assert (entry["status"], entry["cost"]["after"]["basis"]) == ("CHANGED", "unknown")
    assert "Without a price, its `budget` is refused." in entry["notes"]


@pytest.mark.parametrize(
    ("values", "price"),
    [
        (OWN, "$47.84 an hour, $34,923.20 a month (reference price, not spend)"),
        (OWN | {"instance_type": "64xCPU"}, "$1.92 an hour, $1,401.60 a month (reference price, not spend)"),
        (OWN | {"price_per_node_hour": "$1,000"}, "$2,000.00 an hour, $1,460,000.00 a month (the stack's price)"),
        (OWN | {"instance_type": "8xA100"}, "unknown"),
        (TRAIN | {"instance_type": "p4d.24xlarge"}, "unknown"),
        ({"instance_type": "8xH200"}, "free"),
        (
            {"provider": "ssh", "size_gb": 500, "ssh": {"host": "a", "clients": "b"}},
            "$0.07 an hour, $50.00 a month (ref",
        ),
        ({"provider": "ssh", "type": "object", "s3": {}}, "$20.00 a month for each TB stored (reference price"),
        ({"provider": "aws", "aws": {"region": "us-east-1"}}, "$300.00 a month for each TB stored (list price"),
    ],
)
def test_a_price_says_where_it_comes_from_and_only_a_real_one_counts(repo, values, price):
    repo.edit_stack("new", "tpi:cluster" if "instance_type" in values else "tpi:storage", **values)
    assert f"after: {price}" in repo.tpi("plan", "--base", "HEAD")
    assert "$0.00" not in repo.tpi("plan", "--base", "HEAD")
    assert repo.plan()["cost"]["after"]["per_hour"] == 2000 * ("price_per_node_hour" in values)


@pytest.mark.parametrize(
    ("edit", "policy"),
    [({"nodes": 1}, ""), ({"nodes": 4}, "max_workspace_cost_per_hour: 200"), ({"nodes": 4}, "max_cost: 200")],
)
def test_a_refused_edit_lists_nothing_as_happening(train, edit, policy):
    write_files(train.cwd, {"policy.yaml": policy})
    train.commit()
    train.edit_stack("train", users={"ada": {"keys": public_key("ada")}}, packages="htop", **edit)
    plan = train.plan(status=1)
    (entry,) = plan["stacks"]
    assert (entry["status"], entry["settings"][0]) == ("REFUSED", f"nodes: 2 → {edit['nodes']}")
    assert not any(entry[key] for key in ("effects", "data_at_risk", "access", "node_configuration", "unknown"))
    assert (entry["cost"]["after"], plan["cost"]["after"]) == (entry["cost"]["before"], plan["cost"]["before"])


def test_a_cluster_is_refused_with_the_new_storage_that_it_needs(repo):
    repo.edit_stack("data", "tpi:storage", size_gb="lots")
    repo.edit_stack("dev", instance_type="1xH100", storage="data")
    assert repo.plan(status=1)["stacks"][1]["refused"] == ["It needs 'data', which is refused."]


def test_a_change_to_the_program_is_a_change(train):
    write_files(train.cwd, {"stacks/__main__.py": "print()"})
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=3).startswith(
        "Program       stacks/__main__.py"
    )


def test_the_same_files_give_the_same_bytes_whatever_the_process(train):
    train.edit_stack("train", users={name: {"keys": public_key(name)} for name in ("ada", "bob", "eve", "dan")})
    plans = {train.but(PYTHONHASHSEED=seed)("plan", "--base", "HEAD", "--format", "markdown").out for seed in (1, 2)}
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--base", "nope"], 2, "no such commit"),
        (["--base", "--output=x"], 2, "no such commit"),
        (["--base", "HEAD", "--drift"], 2, "does not go with"),
        (["--format", "yaml"], 2, "expected text"),
        (["trian", "--base", "HEAD"], 1, "Did you mean 'train'?"),
    ],
)
def test_bad_arguments(train, arguments, status, message):
    assert message in train.tpi("plan", *arguments, status=status)
