import pytest

from tests.support.records import grouped
from tpi.clusters import activity, group_edits

CLUSTER = grouped(base="1 x 8xH100", cpu="2 x 32xCPU")
BASE, CPU = {"type": "8xH100", "host": ""}, {"type": "32xCPU", "host": "", "group": "cpu"}


@pytest.mark.parametrize(
    ("after", "lost"),
    [
        ({"base-0": BASE, "cpu-0": CPU}, []),
        ({"base-0": BASE, "cpu-7": CPU}, []),
        ({"base-0": BASE}, ["cpu"]),
        ({"base-0": BASE, "cpu-0": CPU | {"group": "other"}}, ["cpu"]),
        ({"base-0": BASE | {"type": "8xH200"}, "cpu-0": CPU}, ["base"]),
    ],
)
def test_a_group_is_lost_with_its_last_node_or_its_type(after, lost):
    assert group_edits.lost(CLUSTER, {"base-0": BASE, "cpu-0": CPU, "cpu-1": CPU}, after) == lost


def test_a_group_that_was_found_is_lost_though_the_file_gives_its_nodes_the_first_type():
    before = dict.fromkeys(["base-0", "cpu-0", "cpu-1"], BASE)
    assert group_edits.lost(CLUSTER, before, {"base-0": BASE, "cpu-1": BASE}) == []
    assert group_edits.lost(CLUSTER, before, {"base-0": BASE}) == ["cpu"]


def test_only_the_jobs_of_a_lost_group_are_in_the_way():
    jobs = [
        {"name": "runs there", "nodes": ["cpu-0"], "groups": []},
        {"name": "runs elsewhere", "nodes": ["base-0"], "groups": []},
        {"name": "may start there", "nodes": [], "groups": ["base", "cpu"]},
        {"name": "waits elsewhere", "nodes": [], "groups": ["base"]},
        {"name": "of a cluster with one group", "nodes": []},
    ]
    found = [job["name"] for job in activity.in_the_way(jobs, ["cpu-0"], ["cpu"])]
    assert found == ["runs there", "may start there", "of a cluster with one group"]
    assert activity.in_the_way(jobs, ["cpu-1"], []) == []
