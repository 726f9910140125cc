"""Which jobs may pass those before them, on nodes of 8 GPUs, 64 cores and 640 GB."""

from collections import defaultdict

import pytest

from tpi.node.slurm import footprints, small_jobs
from tpi.node.slurm.footprints import Node
from tpi.node.slurm.small_jobs import Pass

NODES = [
    Node(f"c-{number}", 8, 64, 640 << 10, 1, "h100", frozenset("a"), frozenset(["p3", "p5"])) for number in range(2)
]


def job(gpus, cpus, memory=10, nodes=1, on="", **fields):
    row = {
        "JobArrayID": "1",
        "State": "RUNNING" if on else "PENDING",
        "Partition": "p3",
        "SubmitTime": "0",
        "Reason": "Priority",
        "NodeList": on,
        "tres-alloc": f"cpu={cpus * nodes},mem={memory * nodes}G,node={nodes}",
        "MinCpus": str(cpus),
        "cpus-per-task": str(cpus),
        "tres-per-node": f"gres/gpu:{gpus}" if gpus else "",
        "OverSubscribe": "OK",
        "TimeLimit": "1:00:00",
    }
    return defaultdict(str, row | fields)


def kept_off(small, waiting, running=(), nodes=NODES):
    """The nodes on which it may not pass, or None if it may not at all."""
    small["JobArrayID"] = "9"
    passing = dict(small_jobs.choose([*waiting, small], list(running), nodes, 100)).get("9")
    return passing and passing.kept_off


@pytest.mark.parametrize(
    ("small", "waiting", "passes"),
    [
        (job(0, 4), [job(8, 8, nodes=2)], True),
        (job(0, 4), [job(8, 60, nodes=2)], True),  # The running job's cores are free by the time that its GPU is.
        (job(0, 5), [job(8, 60, nodes=2)], False),
        (job(1, 1), [job(8, 8, nodes=2)], False),
        (job(0, 1, memory=50), [job(8, 8, 600, nodes=2)], False),
        (job(0, 4), [job(8, 8, nodes=2)] * 100, True),  # Only one of them runs at a time.
        (job(0, 4), [job(8, 8, nodes=2), job(0, 56)], False),
        (job(0, 1), [job(0, 1, OverSubscribe="NO")], False),
        (job(0, 1), [job(8, 1, **{"cpus-per-tres": "gres/gpu:8"})], False),
        (job(0, 1), [job(8, 1, nodes=2)], False),  # It gets all the cores, since it names none.
        (job(0, 1), [job(8, 1, nodes=2, Name="j-4k7q2m9xw3ab")], True),  # One of tpi's always does.
        (job(0, 1, Reason="JobHeldUser"), [job(8, 8, nodes=2)], False),
        (job(0, 1, Feature="b"), [job(8, 8, nodes=2)], False),
    ],
)
def test_a_job_passes_only_if_nothing_that_it_takes_could_be_needed(small, waiting, passes):
    assert kept_off(small, waiting, [job(1, 8, on="c-0"), job(1, 8, on="c-1")]) == ([] if passes else None)


def test_it_is_kept_off_the_nodes_on_which_it_would_be_in_the_way():
    assert kept_off(job(0, 10), [job(8, 8, nodes=2)], [job(1, 1, on="c-0"), job(0, 50, on="c-0")]) == ["c-0"]
    assert kept_off(job(2, 1), [job(6, 8, nodes=2)], [job(1, 1, on="c-0")]) == ["c-0"]


def test_a_job_for_another_kind_of_node_does_not_count():
    other = job(8, 64, **{"tres-per-node": "gres/gpu:l40s:8"})
    assert kept_off(job(0, 4), [job(8, 8, nodes=2), other], [job(1, 8, on="c-0")]) == []


def test_a_node_that_is_out_of_service_has_no_room():
    nodes = [NODES[0], NODES[1]._replace(is_in_service=False)]
    assert kept_off(job(0, 4), [job(8, 8)], [job(1, 8, on="c-0")], nodes) == ["c-1"]


@pytest.mark.parametrize(
    ("partition", "due_in", "minutes"), [("p3", 30, 0), ("p5", 30, 15), ("p5", 90, 0), ("p5", 2, 0)]
)
def test_its_time_is_shortened_only_to_end_before_a_higher_priority_is_due(partition, due_in, minutes):
    waiting = [job(8, 8, nodes=2, Partition=partition, StartTime=str(100 + 60 * due_in)), job(0, 1, JobArrayID="9")]
    assert dict(small_jobs.choose(waiting, [], NODES, 100)) == {"9": Pass([], minutes)}


def test_all_that_was_changed_is_put_back(monkeypatch):
    monkeypatch.setattr(small_jobs.slurm, "call", lambda *_, **__: "RunTime=0:00 TimeMin=00:30:00\n")
    assert small_jobs.changes(job(0, 1), None) == []
    *settings, comment = small_jobs.changes(job(0, 1, ExcNodes="c-5"), Pass(["c-0"], 15))
    assert settings == ["TimeMin=15", "SiteFactor=2000000000", "ExcNodeList=c-5,c-0"]
    marked = {"admin_comment": comment.partition("=")[2], "ExcNodes": "c-[0,5]"}
    assert small_jobs.changes(job(0, 1, **marked), Pass(["c-0"], 15)) == []
    undone = ["TimeMin=00:30:00", "SiteFactor=0", "ExcNodeList=c-5", "AdminComment="]
    assert small_jobs.changes(job(0, 1, **marked), None) == undone

    *settings, comment = small_jobs.changes(job(0, 1, on="c-1", **marked, TimeLimit="15:00"), None)
    assert settings == ["TimeLimit=1:00:00", "SiteFactor=0"]
    marked["admin_comment"] = comment.partition("=")[2]
    assert small_jobs.changes(job(0, 1, on="c-1", **marked), None) == []
    assert small_jobs.changes(job(0, 1, **marked), None) == undone  # It has been requeued.


@pytest.mark.parametrize("nice", [0, 10_000, 1_500_000_000])
def test_a_job_keeps_its_place_while_it_is_let_pass(nice):
    first = job(8, 8, PriorityLong="500", Nice="0")
    for boost in (0, 2_000_000_000):
        small = job(0, 1, JobArrayID="9", PriorityLong=str(max(1, boost + 400 - nice)), Nice=str(nice))
        assert small_jobs._in_order([small, first]) == [first, small]


def test_a_job_behind_a_whole_sweep_is_looked_at():
    jobs = [job(8, 8, JobArrayID=str(number), PriorityLong="1", Nice="0") for number in range(1001)]
    assert len(small_jobs._in_order(jobs)) == 1001


def test_excluded_nodes_may_be_parted_by_any_space(monkeypatch):
    monkeypatch.setattr(footprints.slurm, "row_mark", lambda: "@")
    monkeypatch.setattr(footprints.slurm, "call", lambda *_, **__: "@1 c-0 c-[1-2]\nc-3\n@2 \n")
    assert footprints._excluded_nodes() == {"1": "c-0,c-[1-2],c-3", "2": ""}
