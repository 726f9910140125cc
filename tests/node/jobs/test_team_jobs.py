"""A leaver's jobs keep their name."""

import json
import pwd

import pytest

from tests.support.client import write_files
from tests.support.records import descriptor
from tpi.errors import NotYours
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.jobs import team_jobs
from tpi.node.slurm import ledger
from tpi.node.system import people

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
    row = slurm._queued(f"10|11|main|1|7|{UID}|nobody|CANCELLED|c-1|None|root|{JOB}")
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
        team_jobs.require_not_another_users(JOB)
    assert (refusal.value.owner, refusal.value.owner_has_left) == ("ada-gone", True)


@pytest.mark.usefixtures("left")
def test_a_deleted_job_is_not_listed_unless_it_has_yet_to_end():
    write_files(layout.DELETED, {f"ada-gone.{JOB}": ""})
    assert listed() == [(JOB, "ada-gone", "Canceling")]
    ledger.append(["7", JOB, str(UID), "nobody", "CANCELLED", "0:0", "10", "11", "12", "c-1"])
    assert listed() == []
