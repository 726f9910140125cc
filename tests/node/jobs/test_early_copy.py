"""The working folder that is made while Slurm decides. Its lock is a process's, so the copy is made in another."""

import multiprocessing
import os

import pytest

from tests.support.client import until
from tests.support.records import new_record
from tpi.formats import layout
from tpi.node.jobs import early_copy, upload_cache
from tpi.node.jobs.records import Attempt
from tpi.node.jobs.workdirs import WorkingFolder


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    return new_record(tmp_path, {"train.py": "pushed", "other": "too"}, workers=0)


@pytest.fixture
def offering(record, monkeypatch):
    monkeypatch.setattr(early_copy, "PATIENCE", 300)
    process = multiprocessing.get_context("fork").Process(target=early_copy.offer, args=[record])
    process.start()
    until((record.folder / "early/work").exists)
    yield process
    process.kill()
    process.join()


def test_the_first_worker_gets_the_copy_and_others_their_own(record, offering):
    inode = (record.folder / "early/work/train.py").stat().st_ino
    for rank in (1, 0):
        WorkingFolder(record, rank).check_out()
    offering.join()
    assert (record.work / "train.py").stat().st_ino == inode
    assert (record.work / "train.py").stat().st_nlink == 1
    assert [(record.work_of(rank) / "train.py").read_text() for rank in (0, 1)] == ["pushed"] * 2
    assert not WorkingFolder(record, 0).owns("train.py")
    assert not (record.folder / "early").exists()


def test_a_copy_that_has_outlived_its_process_is_not_trusted(record, offering):
    offering.kill()
    offering.join()
    os.truncate(record.folder / "early/work/train.py", 0)  # As a power cut leaves it.
    WorkingFolder(record, 0).check_out()
    assert (record.work / "train.py").read_text() == "pushed"


def test_a_canceled_job_keeps_no_copy(record, offering):
    record.cancel_request.touch()
    offering.join()
    assert sorted(os.listdir(record.folder)) == ["cancel.json", "job.json", "manifest.jsonl"]


@pytest.mark.parametrize(("has_begun", "copied"), [(False, 0), (True, 2)])
def test_copying_goes_on_only_for_a_job_that_has_begun(record, monkeypatch, has_begun, copied):
    copies = []
    monkeypatch.setattr(upload_cache, "_copy", lambda *arguments: copies.append(arguments) or True)
    monkeypatch.setattr(early_copy, "PATIENCE", -1)
    if has_begun:
        Attempt(record, 1).workers.mkdir(parents=True)
    early_copy.offer(record)
    assert len(copies) == copied
    assert not (record.folder / "early").exists()
    assert not record.work.exists()
