"""What a plan asks the accounting, and how it shows the answer. The cluster is a stand-in."""

from types import SimpleNamespace

import pytest

from tests.support.client import public_key
from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.wire import NotUnderstood
from tpi.plan import evidence, evidence_text, render
from tpi.remote import session
from tpi.spec.cluster import ClusterSpec

USERS = {name: {"keys": [public_key(name)]} for name in ("ada", "bob")}
TEAMS = {"lab": {"members": ["ada"]}, "ops": {"members": ["bob"]}}
STACK = {"instance_type": "2xH100", "nodes": 2, "users": USERS, "teams": TEAMS}
WORKERS = [Node(f"c-{n}", "", 22, "", cpus=32, memory_mb=1024, gpus=2, gpu_model="H100") for n in range(2)]
CLUSTER = Descriptor("c", "uuid", "local", [Node("c-jumphost", "", 22, "", worker=False), *WORKERS])


def spec(**changes):
    return ClusterSpec.model_validate(STACK | changes)


@pytest.mark.parametrize(
    ("changes", "subjects"),
    [
        ({"packages": ["htop"]}, None),
        ({"users": USERS | {"eve": {"keys": [public_key("eve")], "limits": {"gpus": 1}}}}, None),
        ({"nodes": 3}, ["group base"]),
        ({"nodes": 1}, ["group base", "leaving base"]),
        ({"instance_type": "8xH200"}, ["group base"]),
        ({"groups": {"small": {"instance_type": "1xL40S"}}}, ["cluster c"]),
        ({"users": USERS | {"ada": USERS["ada"] | {"limits": {"gpus": 1}}}}, ["cluster c", "user ada"]),
        ({"teams": TEAMS | {"lab": TEAMS["lab"] | {"limits": {"gpus": 1}}}}, ["cluster c", "team lab"]),
        ({"teams": TEAMS | {"lab": TEAMS["lab"] | {"shares": 3}}}, ["cluster c", "team lab", "team ops"]),
    ],
)
def test_what_is_asked_for_an_edit(changes, subjects):
    request = evidence.request_for(CLUSTER, spec(), spec(**changes))
    assert (request and [f"{each['kind']} {each['name']}" for each in request["subjects"]]) == subjects


@pytest.mark.parametrize(
    ("is_on", "error", "reason"),
    [
        (False, None, "It is stopped"),
        (True, NotUnderstood("old"), "no accounting until its next update"),
        (True, TpiError("You have no admin's key."), "You have no admin's key."),
    ],
)
def test_a_cluster_that_cannot_tell_gets_one_line(monkeypatch, is_on, error, reason):
    def ask(*_):
        raise error

    monkeypatch.setattr(activity, "is_on", lambda *_: is_on)
    monkeypatch.setattr(activity, "root_route", lambda _: None)
    monkeypatch.setattr(session, "ask", ask)
    comparison = SimpleNamespace(
        deployed=lambda _: SimpleNamespace(descriptor=lambda: CLUSTER),
        old_spec=lambda _: spec(),
        new_spec=lambda _: spec(nodes=1),
    )
    entry = {"id": "c", "change": "update", "evidence": None, "unknown": []}
    evidence.add_to(entry, comparison)
    (line,) = entry["unknown"]
    assert reason in line
    assert entry["evidence"] is None


def test_the_lines_of_a_plan():
    use = {"unit": "GPU", "hours": 1200.0, "share": 0.416, "peak": 4, "jobs": 1500}
    waits = {"median": 5, "p95": 600, "longest": 7200}
    refusal = {"effect": "refused", "reason": "too large for any node", "jobs": 2, "latest": ["slurm-7_1"]}
    found = {
        "seconds": 30 * 86_400,
        "jobs": 1502,
        "waiting": 2,
        "usage": [
            {"kind": "leaving", "name": "base", "nodes": ["c-1"], "capacity": 8, "waits": waits, **use},
            {"kind": "user", "name": "_ada_", "capacity": None, "waits": None, **use},
        ],
        "refusals": [refusal | {"users": ["_ada_"]}],
    }
    lines = evidence_text.lines(found)
    assert lines == [
        "1,502 jobs in the last 30 days, of which 2 yet to start",
        "c-1, to be removed: 42% busy, with at most 4 of 8 GPUs in use; "
        "1,500 jobs waited 5s (median), 10m (95%), 2h (longest)",
        "user _ada_: 1,200.0 GPU-hours, 42% of everyone's, and at most 4 at once",
        "2 jobs of _ada_ would have been refused, too large for any node: such as slurm-7_1",
    ]
    assert r"\_ada\_" in render.escape(lines[-1])
