"""A leaver's jobs keep their name, and a node that missed an update stays drained."""

import json
import pwd

import pytest

from tests.support.client import write_files
from tests.support.records import descriptor
from tpi.errors import NotYours
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.jobs import team_jobs
from tpi.node.rpc import operators
from tpi.node.slurm import ledger
from tpi.node.system import missed_updates, people

JOB, UID = "j-aaaaaaaaaaaa", 31_337
CLUSTER = descriptor(nodes=["c-jumphost", "c-0", "c-1"])


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    for name in ("JOBS", "LEDGER", "UNWRITTEN", "DESCRIPTOR", "DELETED", "MISSED"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    layout.DESCRIPTOR.write_text(json.dumps(CLUSTER.to_json()))


@pytest.fixture
def left(monkeypatch):
    """Ada has left, and Slurm is still ending her job."""
    (layout.JOBS / "ada-gone").mkdir(parents=True)
    monkeypatch.setattr(people, "uid_of", {"ada-gone": UID}.get)
    row = slurm._queued(f"10|11|main|1|7|{UID}|nobody|CANCELLED|c-1|None|{JOB}")
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [row])
    with pytest.raises(KeyError):
        pwd.getpwuid(UID)


def listed():
    return [(job["id"], job["user"], job["status"]) for job in team_jobs.others_jobs()]


@pytest.mark.usefixtures("left")
@pytest.mark.parametrize("by_slurm", ["ada-gone", "nobody", str(UID)])
def test_a_leavers_job_is_listed_once_under_their_name(by_slurm):
    ledger.append(["7", JOB, str(UID), by_slurm, "CANCELLED", "0:0", "10", "11", "12", "c-1"])
    assert listed() == [(JOB, "ada-gone", "Canceled")]
    layout.LEDGER.write_text(layout.LEDGER.read_text().replace("ada-gone", by_slurm))  # As an earlier release wrote.
    assert listed() == [(JOB, "ada-gone", "Canceled")]
    with pytest.raises(NotYours, match="only an admin") as refusal:
        team_jobs.refuse_anothers(JOB)
    assert (refusal.value.owner, refusal.value.owner_has_left) == ("ada-gone", True)


@pytest.mark.usefixtures("left")
def test_a_deleted_job_is_not_listed_unless_it_has_yet_to_end():
    write_files(layout.DELETED, {f"ada-gone.{JOB}": ""})
    assert listed() == [(JOB, "ada-gone", "Canceling")]
    ledger.append(["7", JOB, str(UID), "nobody", "CANCELLED", "0:0", "10", "11", "12", "c-1"])
    assert listed() == []


@pytest.fixture
def drains(monkeypatch):
    """Slurm's reason for each worker, or None."""
    reasons = {"c-0": None, "c-1": None}

    def update(names, state, reason="Reason=", **_):
        reasons.update(dict.fromkeys(names, reason.removeprefix("Reason=") or None))

    def states():
        return {
            "nodes": {name: {"state": "idle", "drained": bool(why), "reason": why} for name, why in reasons.items()}
        }

    monkeypatch.setattr(slurm, "update_nodes", update)
    monkeypatch.setattr(operators, "node_states", states)
    return reasons


def test_a_node_is_drained_for_as_long_as_it_has_a_note(drains):
    missed_updates.add("c-9", "It has left the cluster.")
    assert operators._missed({"nodes": {"c-1": "No route."}}) == {"missed": {"c-1": "No route."}}
    assert operators._resume({"nodes": ["c-1"]}) == {"resumed": []}
    assert drains == {"c-0": None, "c-1": missed_updates.REASON}
    missed_updates.note("c-1").unlink()
    assert (operators.keep_out_missed(CLUSTER), drains["c-1"]) == ([], None)


def test_an_operators_drain_outlasts_the_note_and_the_note_outlasts_that_drain(drains):
    drains |= {"c-0": "bad GPU", "c-1": "tpi:repair"}
    operators._missed({"nodes": {"c-0": "Off.", "c-1": "Off."}})
    operators._resume({"nodes": ["c-1"], "reason": "tpi:repair"})
    missed_updates.note("c-0").unlink()
    operators.keep_out_missed(CLUSTER)
    assert drains == {"c-0": "bad GPU", "c-1": missed_updates.REASON}
