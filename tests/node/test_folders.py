"""Two workers' folders, through the steps that a runner takes."""

import hashlib
import json

import pytest

from tests.support.client import write_files
from tpi.node import folders, layout, outputs, uploads
from tpi.node.folders import Work
from tpi.node.records import Record

PUSHED = {"ckpt": "pushed", "shard-1": "pushed", "old": "pushed"}


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    digest, record = hashlib.sha256(b"pushed").hexdigest(), Record(tmp_path / "ada/j-000000000000")
    write_files(uploads.Cache("ada").folder, {f"{digest[:2]}/{digest}": "pushed"})
    write_files(record.folder, {"manifest.jsonl": "".join(json.dumps([n, "f", 6, digest]) + "\n" for n in PUSHED)})
    for rank in (0, 1):
        Work(record, rank).check_out()
    return record


def retry(record):
    folders.move_back(record)
    for work in Work.all(record):
        work.give_back(links_only=True)
    first, second = Work.all(record)
    first.borrow([second])
    Work(record, 1).borrow([Work(record, 0)])


def seen(record, rank):
    return {path: (record.work_of(rank) / path).read_text() for path in Work(record, rank).files()}


def saved(record):
    return {name: path.read_text() for name, path in outputs.gather(record, ["*"])[0].items()}


def test_what_a_worker_wrote_goes_before_what_was_pushed(record):
    write_files(record.work_of(1), {"shard-1": "fresh!", "sub/new": "1"})
    (record.work / "old").unlink()
    expected = {"ckpt": "pushed", "shard-1": "fresh!", "sub/new": "1"}
    assert saved(record) == expected
    folders.move_to_first(record)
    assert seen(record, 0) == saved(record) == expected


def test_a_later_attempt_replaces_what_an_earlier_one_moved(record):
    for attempt in "123":
        write_files(record.work_of(1), {"draft": attempt})
        (record.work_of(1) / "draft").replace(record.work_of(1) / "part")
        folders.move_to_first(record)
        assert seen(record, 0) == saved(record) == PUSHED | {"part": attempt}
        retry(record)


@pytest.mark.parametrize("largest_copy", [0, 100])
def test_every_worker_resumes_from_the_newest(record, monkeypatch, largest_copy):
    monkeypatch.setattr(folders, "COPY_UP_TO", largest_copy)
    for step in "123":
        for rank in (0, 1):
            for old in record.work_of(rank).glob(f"steps/{rank}-*"):
                old.unlink()
            write_files(record.work_of(rank), {f"steps/{rank}-{step}": step})
        write_files(record.work, {"ckpt": step})
        expected = PUSHED | {"ckpt": step, f"steps/0-{step}": step, f"steps/1-{step}": step}
        assert saved(record) == expected
        retry(record)
        assert seen(record, 0) == seen(record, 1) == saved(record) == expected


def test_writing_to_a_borrowed_file_leaves_the_lenders_alone(record):
    write_files(record.work, {"out/result": "0"})
    retry(record)
    write_files(record.work_of(1), {"out/result": "1"})
    retry(record)
    assert saved(record) == PUSHED | {"out/result": "0", "node-1/out/result": "1"}


def test_nothing_is_put_through_a_symlink_or_over_a_folder(record, tmp_path):
    (storage := tmp_path / "storage").mkdir()
    (record.work / "data").symlink_to(storage)
    write_files(record.work, {"odd/in": "0", "file": "0"})
    write_files(record.work_of(1), {"data/x": "1", "odd": "1", "file/in": "1"})
    retry(record)
    folders.move_to_first(record)
    assert list(storage.iterdir()) == []
    assert seen(record, 1) == PUSHED | {"data/x": "1", "odd": "1", "file/in": "1"}
