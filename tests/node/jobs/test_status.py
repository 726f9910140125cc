import pytest

from tpi.formats import layout
from tpi.node.jobs import reconcile
from tpi.node.jobs.attempt_state import Evidence, Verdict, decide, is_retried
from tpi.node.slurm import Queued, ledger, priorities

STARTED = {"started": 10}
INTERRUPTED = {"status": "Failed", "interrupted": True, "started": 10, "ended": 20}


def queued(state):
    return Queued("1", 0, "ada", state, "", "Resources", "j-1")


def ended(state, started=9):
    return {"state": state, "started": started, "ended": 20}


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence({}, queued=queued("PENDING")), "Pending"),
        (Evidence({}, submitted=False, submitting=True), "Pending"),
        (Evidence({}, slurm_answered=False), "Pending"),
        (Evidence({}, queued=queued("RUNNING")), "Running"),
        (Evidence(STARTED, slurm_answered=False), "Running"),
        (Evidence(STARTED, queued=queued("COMPLETING")), "Running"),
        (Evidence(STARTED, queued=queued("RUNNING"), cancellation={"grace": 30}), "Canceling"),
        (Evidence(STARTED, ended("CANCELLED"), queued("COMPLETING")), "Canceling"),
        (Evidence(INTERRUPTED, ended("CANCELLED")), "Canceled"),
        (Evidence(INTERRUPTED, queued=queued("CANCELLED")), "Canceled"),
        (Evidence(INTERRUPTED, ended("CANCELLED", started=11)), "Canceled"),
        (Evidence(INTERRUPTED, ended("CANCELLED", started=20)), "Failed"),
        (Evidence(STARTED, queued=queued("CANCELLED")._replace(started=20)), "Failed"),
        (Evidence(STARTED, ended("CANCELLED", started=20), cancellation={"grace": 30}), "Canceled"),
        (Evidence(INTERRUPTED, slurm_answered=False), "Running"),
        (Evidence(INTERRUPTED), "Failed"),
        (Evidence({}, queued=queued("CANCELLED")), "Canceled"),
        (Evidence({}, cancellation={"grace": 30}), "Canceled"),
        (Evidence({"status": "Completed", "ended": 19}, ended("NODE_FAIL")), "Completed"),
        (Evidence({"status": "Completed", "ended": 90}, ended("NODE_FAIL")), "Failed"),
        (Evidence({"status": "Error", "ended": 19}, ended("FAILED"), cancellation={"grace": 30}), "Error"),
        (Evidence(INTERRUPTED, ended("FAILED")), "Failed"),
        (Evidence(STARTED, ended("COMPLETED")), "Failed"),
        (Evidence(STARTED, ended("NODE_FAIL"), slurm_answered=False), "Failed"),
        (Evidence(STARTED), "Failed"),
        (Evidence({}, submitted=False), "Failed"),
    ],
)
def test_status(evidence, expected):
    assert decide(evidence)[0] == expected


@pytest.mark.parametrize(
    ("retry_on", "retried"),
    [
        ("failed", {"node", "tpi", "preempted", "spot"}),
        ("preempted", {"preempted", "spot"}),
        ("error", {"command", "memory"}),
    ],
)
def test_what_is_retried(retry_on, retried):
    failed = [Verdict("Failed", None, cause) for cause in ("node", "tpi", "preempted", "spot", "not_queued", "record")]
    endings = [*failed, Verdict("Error", None, "command"), Verdict("Error", None, "memory"), Verdict("Canceled")]
    spec = {"retries": 2, "retry_on": [retry_on], "framework": "simple"}
    assert {ending.cause for ending in endings if is_retried(spec, 2, ending)} == retried
    assert not any(is_retried(spec, 3, ending) for ending in endings)


@pytest.mark.parametrize(("minutes", "pause"), [([0, 0], 0), ([0] * 3, 8), ([0] * 40, 300), ([0, 0, 0, 5, 0], 0)])
def test_short_attempts_are_followed_by_pauses(minutes, pause):
    attempts = [{"cause": "command", "started": "2026-01-01T00:00Z", "ended": f"2026-01-01T00:0{n}Z"} for n in minutes]
    assert reconcile.pause_after(attempts) == pause


def test_places_in_the_queue():
    rows = [
        ("p1", 9, "Priority"),
        ("main", 7, "Priority"),
        ("p3-keep", 8, "Priority"),
        ("p6", 6, "Licenses"),
        ("p5", 5, "None"),
    ]
    queue = [Queued(name, 0, "ada", "PENDING", "", why, "j", 0, 0, name, rank) for name, rank, why in rows]
    assert priorities.places([*queue, queued("RUNNING")]) == {"p5": 1, "p3-keep": 2, "main": 3, "p1": 4}


def test_the_ledger_gets_each_end_once_even_after_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UNWRITTEN", tmp_path / "unwritten")
    monkeypatch.setattr(layout, "LEDGER", tmp_path / "missing/ledger")
    ledger.append(["1", "a", "5", "ada", "COMPLETED", "0:0", "10", "11", "12", "a-0"])
    ledger.write_the_unwritten()
    assert [entry["name"] for entry in ledger.entries("a")] == ["a"]
    layout.LEDGER.parent.mkdir()
    ledger.write_the_unwritten()
    ledger.append(["1", "a", "5", "ada", "NODE_FAIL", "0:0", "10", "11", "19", "a-0"])
    ledger.append(["1", "b", "5", "ada", "FAILED", "1:0", "20", "21", "22", "a-0"])
    assert [(entry["name"], entry["state"]) for entry in ledger.entries()] == [("a", "COMPLETED"), ("b", "FAILED")]
    assert (ledger.recent(), list(layout.UNWRITTEN.iterdir())) == (
        {("1", 10): ("COMPLETED", 11), ("1", 20): ("FAILED", 21)},
        [],
    )


def test_a_torn_line_in_the_ledger_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "LEDGER", tmp_path / "ledger")
    layout.LEDGER.write_text('{"name": "cut sho')
    name = 'x"}\n{"name": "forged'
    ledger.append(["1", name, "5", "ada", "COMPLETED", "0:0", "1", "2", "3", "a-0"])
    assert [(entry["name"], entry["ended"]) for entry in ledger.entries()] == [(name, 3)]
