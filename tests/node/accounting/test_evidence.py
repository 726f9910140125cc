import pytest

from tpi.formats.descriptor import Descriptor, Node
from tpi.node.accounting import evidence, verdicts
from tpi.node.accounting.past_jobs import PastJob, Request, Size
from tpi.node.slurm import priorities

HOUR, NO_LIMIT = 3600, 2**32 - 1
H100 = {"nodes": 2, "gpus": 8, "gpu_model": "H100", "cpus": 128, "memory_mb": 1 << 20}
CPU = {"nodes": 1, "gpus": 0, "gpu_model": None, "cpus": 32, "memory_mb": 1 << 17}
NOW = {"base": H100, "cpu": CPU}
CLUSTER = Descriptor("c", "uuid", "local", [Node(name, "", 22, "", cpus=128, gpus=8) for name in ("c-0", "c-1")])


def asked(gpus=0, nodes=1, cpus=1, model=None, got=None, **others):
    size = Size(nodes, gpus, cpus, 1024, model)
    request = Request("ada", "root", "main", "", NO_LIMIT, size, size._replace(**got or {}), False)
    return request._replace(**others)


def rules(groups=NOW, team=None, **limits):
    scheduling = {"limits": {"ada": limits}}
    if team is not None:
        scheduling["teams"] = {"lab": {"members": ["ada"], "shares": 1, "gpus": team}}
        scheduling["default_teams"] = {"ada": "lab"}
    return {"groups": groups, "scheduling": scheduling}


@pytest.mark.parametrize(
    ("request_", "after", "reason"),
    [
        (asked(4), rules(gpus=4), None),
        (asked(5), rules(gpus=4), "user's limit of 4 GPUs"),
        (asked(1, got={"gpus": 8}), rules(gpus=4), "user's limit"),  # With --exclusive.
        (asked(4, got={"gpus": 8, "nodes": 2}), rules(gpus=4), None),  # One node would have done.
        (asked(5), rules(team=4), "of the team lab"),
        (asked(minutes=61), rules(time=HOUR), "time limit of 1h"),
        (asked(minutes=priorities.minutes(HOUR), is_tpis=True), rules(time=HOUR), None),
        (asked(), rules(time=HOUR), None),
        (asked(partition="p5"), rules(priority=4), "priority 4"),
        (asked(partition="p3"), rules(priority=2), None),  # It would get the lower one.
        (asked(16, nodes=2), rules({"base": H100 | {"nodes": 1}, "cpu": CPU}), "more nodes"),
        (asked(nodes=2), rules({"base": H100 | {"nodes": 1}, "cpu": CPU}), None),
        (asked(nodes=2, is_tpis=True), rules({"base": H100 | {"nodes": 1}, "cpu": CPU}), "more nodes"),
        (asked(8), rules({"base": H100 | {"gpus": 4}}), "too large"),
        (asked(8, got={"nodes": 2}), rules({"base": H100 | {"gpus": 4}}), None),
        (asked(cpus=64), rules({"cpu": CPU}), "too large"),
        (asked(partition="cpu"), rules({"base": H100}), "that goes"),
        (asked(constraint="group-cpu", is_tpis=True), rules({"base": H100}), None),
        (asked(1, model="h100"), rules({"base": H100 | {"gpu_model": "H200"}}), "that goes"),
        (asked(1, constraint="H100"), rules({"base": H100 | {"gpu_model": "H200"}}), "that goes"),
        (asked(1), rules({"base": H100 | {"gpu_model": "H200"}}), None),
    ],
)
def test_which_jobs_a_change_refuses(request_, after, reason):
    refusal = verdicts.judge(request_, rules(), after).refusal
    assert reason in refusal if reason else refusal is None


def test_a_job_that_is_refused_already_is_not_the_changes_doing():
    assert not verdicts.judge(asked(8), rules(gpus=4), rules(gpus=2)).refusal


@pytest.mark.parametrize(("minutes", "is_tpis"), [(120, False), (120, True), (135, True)])
def test_a_job_that_had_its_owners_time_limit_is_stopped_and_not_refused(minutes, is_tpis):
    assert verdicts.judge(asked(minutes=minutes, is_tpis=is_tpis), rules(time=2 * HOUR), rules(time=HOUR)) == (
        None,
        HOUR,
    )


def weigh(jobs, after, joined):
    subjects = [
        {"kind": "group", "name": "base", "nodes": ["c-0", "c-1"]},
        {"kind": "leaving", "name": "base", "nodes": ["c-1"]},
        {"kind": "team", "name": "lab"},
    ]
    request = {"days": 30, "before": rules(), "after": after, "subjects": subjects}
    return evidence.weigh(request, CLUSTER, jobs, joined, since=10 * HOUR, now=20 * HOUR)


def test_use_waits_and_refusals_within_the_period():
    jobs = [
        PastJob("slurm-4", asked(1), 19 * HOUR, 0, 0, ()),
        PastJob("slurm-1", asked(8, user="bob"), HOUR, 5 * HOUR, 12 * HOUR, ("c-0",)),
        PastJob("slurm-2", asked(8, nodes=2), 15 * HOUR - 60, 15 * HOUR, 17 * HOUR, ("c-0", "c-1")),
        PastJob("slurm-3", asked(2), 15 * HOUR, 16 * HOUR, 0, ("c-1",)),
    ]
    found = weigh(jobs, rules(team=4, time=3 * HOUR), joined={"c-1": 15 * HOUR})
    shown = [[usage[key] for key in ("hours", "share", "peak", "capacity", "jobs")] for usage in found["usage"]]
    assert shown == [[40, 0.333, 10, 16, 2], [16, 0.4, 6, 8, 2], [24, 0.6, 10, None, 2]]
    assert found["usage"][0]["waits"] == {"median": 60, "p95": HOUR, "longest": HOUR}
    assert (found["jobs"], found["waiting"]) == (4, 1)
    assert [(each["effect"], each["users"], each["latest"]) for each in found["refusals"]] == [
        ("refused", ["ada"], ["slurm-2"]),
        ("stopped", ["ada"], ["slurm-3"]),
    ]


def test_the_reply_stays_small_however_many_jobs_there_are():
    request = asked(8)
    jobs = (PastJob(f"slurm-{n}", request, 0, 10 * HOUR + n, 10 * HOUR + n + 1, ("c-0",)) for n in range(30_000))
    found = weigh(jobs, rules(gpus=4), {})
    assert (found["refusals"][0]["jobs"], found["usage"][0]["peak"]) == (30_000, 8)
    assert len(str(found)) < 2000
