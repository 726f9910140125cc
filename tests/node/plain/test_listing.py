"""Plain jobs from the ledger and a stand-in for Slurm's queue."""

import json
import os

import pytest

from tests.support.records import descriptor
from tpi.errors import NotFound
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.plain import listing
from tpi.node.slurm import ledger, whole_queue

UID, ME = os.getuid(), listing._me()


@pytest.fixture(autouse=True)
def queue(tmp_path, monkeypatch):
    for name in ("LEDGER", "UNWRITTEN", "DESCRIPTOR"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    layout.DESCRIPTOR.write_text(json.dumps(descriptor(nodes=["c-0"]).to_json()))
    rows = []
    monkeypatch.setattr(whole_queue, "read", lambda: rows)
    monkeypatch.setattr(listing, "_add_details", lambda *_: None)
    return rows


def end(slurm_id, state, submitted=10, name="train", code="0:0", label=None):
    ledger.append([slurm_id, name, str(UID), ME, state, code, str(submitted), "11", "12", "c-0"], label=label)


def row(label, state, submitted=10):
    return slurm.Queued(label, UID, ME, state, "", "None", "train", submitted)


def listed():
    return {job["id"]: (job["status"], job["exit_code"]) for job in listing.recent(everyone=True)}


def test_each_job_is_listed_once_as_its_latest_run(queue):
    end("1", "NODE_FAIL")
    end("2", "FAILED", code="0:9")
    end("3", "COMPLETED", name="j-aaaaaaaaaaaa")
    end("5", "COMPLETED", label="4_0")
    end("4", "CANCELLED")
    queue += [row("1", "PENDING", submitted=13), row("2", "COMPLETING"), row("4_[1-9%2]", "CANCELLED")]
    assert listed() == {
        "slurm-1": ("Pending", None),
        "slurm-2": ("Error", 137),
        "slurm-4_0": ("Completed", 0),
        "slurm-4": ("Canceled", None),
    }


def test_only_the_latest_ended_jobs_are_listed_and_an_earlier_one_is_still_found(monkeypatch):
    monkeypatch.setattr(listing, "MOST_ENDED", 2)
    for slurm_id in "123":
        end(slurm_id, "COMPLETED")
    assert list(listed()) == ["slurm-3", "slurm-2"]
    assert listing.describe("1")["status"] == "Completed"


def test_a_task_is_found_by_its_own_number_and_among_those_that_wait(queue):
    end("8", "FAILED", code="2:0", label="7_1")
    queue.append(row("7_[3-9:2%1]", "PENDING"))
    assert [listing.describe(label)["status"] for label in ("8", "7_1", "7_5", "7")] == ["Error"] * 2 + ["Pending"] * 2
    with pytest.raises(NotFound, match="sacct -j 7_4"):
        listing.describe("7_4")
