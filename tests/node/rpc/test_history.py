"""Editing a job and a sweep."""

import json

import pytest

from tests.support.client import write_files
from tests.support.records import descriptor, job_record
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.descriptor import Node
from tpi.formats.job_record import SweepRecord
from tpi.node import slurm
from tpi.node.jobs import sweeps
from tpi.node.jobs.records import Record, current_user
from tpi.node.rpc import history
from tpi.node.slurm import whole_queue

ENDED, PENDING, SWEEP = "j-00000000000a", "j-00000000000b", "s-00000000000a"


def test_only_the_labels_change_of_a_job_that_has_begun(tmp_path, monkeypatch):
    for name in ("JOBS", "LEDGER", "UNWRITTEN", "DESCRIPTOR"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    cluster = descriptor(nodes=[Node("c-0", "", 22, "", cpus=1, memory_mb=1024)])
    layout.DESCRIPTOR.write_text(json.dumps(cluster.to_json()))
    calls, queue = [], [slurm.Queued("2", 0, current_user(), "PENDING", "", "None", PENDING)]
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: queue)
    monkeypatch.setattr(whole_queue, "read", lambda: queue)
    monkeypatch.setattr(slurm, "call", lambda *command: calls.append(command))
    files = {
        f"{ENDED}/job.json": job_record(),
        f"{ENDED}/attempts/1/state.json": {"status": "Completed"},
        f"{PENDING}/job.json": job_record(),
        f"{PENDING}/attempts/1/submission.json": {"slurm_id": "2"},
        f"{SWEEP}.json": {"format": 1, "spec": job_record()["spec"], "jobs": [ENDED, PENDING]},
    }
    write_files(Record.of(ENDED).folder.parent, {name: json.dumps(value) for name, value in files.items()})

    jobs = history.edit({"id": SWEEP, "changes": {"title": "new", "priority": 5}})["job"]["jobs"]
    assert [(job["title"], job["priority"]) for job in jobs] == [("new", 3), ("new", 5)]
    assert (calls, sweeps.read(SWEEP, SweepRecord)["spec"]["priority"]) == (
        [("scontrol", "update", "JobId=2", "Partition=p5")],
        5,
    )
    with pytest.raises(TpiError, match="only while it is Pending"):
        history.edit({"id": ENDED, "changes": {"priority": 1}})
