import pytest

from tests.support.records import descriptor, job_record
from tpi.formats.descriptor import Node
from tpi.formats.job_status import without_record
from tpi.node.slurm import Queued
from tpi.node.why import queue

NOW, HOUR, JOB = 1_700_000_000, 3600, "j-000000000000"
IN_SERVICE = {"state": "mixed", "responding": True, "asleep": False, "waking": False, "drained": False, "reason": None}


def share(gpus):
    return {"gpus": gpus, "cpus": 4 * gpus, "memory_mb": 1024 * gpus}


def entry(number, state="PENDING", user="bob", *, name=None, reason="Priority", started=0, partition="p3"):
    name = name or f"j-{number:012}"
    return Queued(str(number), 1, user, state, "c-0", reason, name, number, started, partition, 1000 - number)


def explain(free, others=(), *, gpus=8, nodes=1, own=None, states=None, extra=None, **scheduling):
    """A job of ada's, on two nodes of eight GPUs of which so many are free. Each other job has six."""
    workers = [Node(f"c-{number}", "", 22, "", True, 32, 8192, 8) for number in range(2)]
    own, pushed = entry(50, user="ada", name=JOB)._replace(**own or {}), job_record() | (extra or {})
    pushed["resources"], pushed["plan"]["nodes"] = share(gpus), [nodes, nodes]
    seen = queue.Snapshot(
        descriptor(nodes=workers, scheduling=scheduling),
        [*others, own],
        {each.slurm_id: {"gpus": 6, "cpus": 24} for each in others},
        {node.name: IN_SERVICE | (states or {}).get(node.name, {}) for node in workers},
        {node.name: share(left) for node, left in zip(workers, free, strict=True)},
        NOW,
    )
    found = queue.Wait(without_record(JOB, "ada", "Pending"), pushed, own, seen).findings()
    return {each["kind"]: " ".join(filter(None, [each["text"], each["advice"]])) for each in found}


def test_it_says_who_holds_what_and_what_would_start_at_once():
    plain = entry(2, "RUNNING", name="secret-project.py")
    found = explain([2, 0], [entry(1, "RUNNING", started=NOW - HOUR), plain], own={"started": NOW + 2 * HOUR})
    assert list(found.values()) == [
        "It needs 8 GPUs, 32 cores and 8.0 GiB, and the freest node has 2 GPUs, 8 cores and 2.0 GiB.",
        "Running now: j-000000000001 (bob, 6 GPUs, for 1h), slurm-2 (bob, 6 GPUs).",
        "Slurm expects it to start within 2h, going by time limits.",
        f"2 GPUs are free now. `tpi job cancel {JOB}` and `tpi job rerun {JOB} --gpus 2` would start at once.",
    ]


def test_a_job_that_resumes_another_is_not_told_to_start_over():
    assert "--gpus 2 --resume` would" in explain([2, 0], extra={"resumes": "j-000000000001"})["smaller"]


def test_a_rerun_is_no_way_around_an_input():
    job, source = without_record(JOB, "ada", "Pending"), without_record("j-000000000001", "ada", "Running")
    assert "rerun" in queue.awaiting(job, [source])[0]["advice"]
    assert "rerun" not in queue.awaiting(job | {"inputs": {"model": source["id"]}}, [source])[0]["advice"]


def test_fewer_nodes_are_offered_before_fewer_gpus():
    assert "--nodes 1` would start" in explain([8, 2], nodes=2)["smaller"]


@pytest.mark.parametrize("number", [10, 90])
def test_no_start_is_promised_while_another_job_would_go_first(number):
    assert "smaller" not in explain([2, 0], [entry(number)])


def test_a_drained_nodes_gpus_are_not_free():
    found = explain([0, 8], states={"c-1": {"drained": True, "reason": "health: Xid 79"}})
    assert ("smaller" in found, found["node"].partition(".")[0]) == (False, "c-1 is drained now: health: Xid 79")
    found = explain([8, 8], nodes=2, states={"c-1": {"responding": False}})
    assert found["nodes"] == "It needs 2 nodes, and 1 of the cluster's 2 are in service."


def test_a_job_that_fits_is_told_how_to_pass_those_before_it():
    found = explain([2, 0], [entry(10, started=NOW + 2 * HOUR, partition="p4")], gpus=2)
    assert found["behind"].endswith("kept for 1 job in the queue: j-000000000010 (bob, 6 GPUs).")
    assert "--time-limit 1h43m` would start" in found["shorter"]
    assert "--priority 5` starts it at once" in found["priority"]


def test_no_priority_above_the_users_limit_and_no_gap_too_short_is_offered():
    found = explain([2, 0], [entry(10, started=NOW + 600)], gpus=2, limits={"ada": {"priority": 3}})
    assert list(found) == ["behind", "estimate"]


def test_the_lease_of_a_job_with_no_limit_is_no_estimate():
    assert "cannot tell" in explain([0, 0], own={"started": NOW + 27 * 24 * HOUR})["estimate"]


def test_preemption_is_offered_only_over_jobs_that_allow_it():
    assert "--priority 4` it may stop" in explain([0, 0], [entry(1, "RUNNING")], preemption=30)["priority"]
    assert "priority" not in explain([0, 0], [entry(1, "RUNNING", partition="p3-keep")], preemption=30)
    assert "priority" not in explain([0, 0], [entry(1, "RUNNING")])


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"reason": "BeginTime", "started": NOW + 16}, "It pauses for another 16s"),
        ({"reason": "JobHeldAdmin"}, "An admin can run `scontrol release 50`."),
        ({"state": "CONFIGURING"}, "waits for c-0 to wake"),
        ({"reason": "None"}, "room for it on c-1, which must wake first"),
    ],
)
def test_waits_outside_the_queue(own, said):
    asleep = {"c-1": {"asleep": True}}
    (found,) = explain([2, 8], [entry(1, "RUNNING", "ada")], own=own, states=asleep).values()
    assert said in found


@pytest.mark.parametrize(
    ("scheduling", "said"),
    [
        (
            {"limits": {"ada": {"gpus": 8}}},
            "your other jobs hold 6 of your limit of 8: j-000000000001 (yours, 6 GPUs).",
        ),
        ({"limits": {"ada": {"gpus": 4}}}, "your limit has become 4. It cannot start"),
        ({"teams": {"vision": {"gpus": 16}}}, "jobs of the team vision hold 12 of the team's limit of 16"),
    ],
)
def test_a_limit_is_named_whatever_else_slurm_sees_first(scheduling, said):
    holders = [entry(1, "RUNNING", "ada"), entry(2, "RUNNING")]
    holders = [each._replace(account="vision") for each in holders] + [entry(3, "RUNNING", "cyd")]
    assert said in explain([2, 2], holders, own={"account": "vision"}, **scheduling)["limit"]


def test_fair_share_is_named_only_if_it_has_changed_the_order():
    assert "share" not in explain([0, 0], [entry(10)])
    later = [entry(60)._replace(precedence=2000), entry(61, user="cyd")._replace(precedence=2000, account="speech")]
    assert "Later jobs of bob" in (said := explain([0, 0], later)["share"])
    assert "the team speech" in said
