"""Several workers' folders, through the steps that a runner takes."""

import itertools
import json
import os
import shutil

import pytest

from tests.support.client import write_files
from tests.support.records import dig, new_record, served, unprivileged
from tpi.files import hash_file, remove_tree
from tpi.formats import layout
from tpi.node.jobs import workdirs
from tpi.node.jobs.workdirs import WorkingFolder
from tpi.node.runner import fence

PUSHED = {"ckpt": "pushed", "shard-1": "pushed", "old": "pushed"}


@pytest.fixture
def folder(monkeypatch):
    with unprivileged() as made:
        monkeypatch.setattr(layout, "UPLOADS", made / "uploads")
        yield made


@pytest.fixture
def record(folder):
    return new_record(folder, PUSHED, ["*"], workers=3)


def seen(record, rank=0):
    return {path: (record.work_of(rank) / path).read_text() for path in WorkingFolder(record, rank).files()}


def lend(record, lender, borrower, path, as_link=False):
    """As earlier releases did before a retry."""
    source, copy = record.work_of(lender) / path, record.work_of(borrower) / path
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    copy.symlink_to(source) if as_link else shutil.copy2(source, copy)
    found = copy.lstat()
    with (record.folder / f"borrowed-{borrower}.jsonl").open("a") as journal:
        print(json.dumps([path, [found.st_ino, found.st_size, found.st_mtime_ns]]), file=journal)


def test_what_a_worker_wrote_goes_before_what_was_pushed(record, monkeypatch):
    write_files(record.work_of(1), {"shard-1": "fresh!", "sub/new": "1"})
    (record.work / "old").unlink()
    expected = {"ckpt": "pushed", "shard-1": "fresh!", "sub/new": "1"}
    assert served(record, monkeypatch) == expected
    assert workdirs.written(record) == {name: f"{record.work_of(1)}/{name}" for name in ("shard-1", "sub/new")}
    workdirs.move_to_first(record)
    assert seen(record) == served(record, monkeypatch) == expected


def test_a_later_attempt_replaces_what_an_earlier_one_moved(record, monkeypatch):
    for attempt in "123":
        write_files(record.work_of(1), {"draft": attempt})
        (record.work_of(1) / "draft").replace(record.work_of(1) / "part")
        workdirs.move_to_first(record)
        assert seen(record) == served(record, monkeypatch) == PUSHED | {"part": attempt}
        workdirs.move_back(record)


def test_different_files_of_one_name_are_all_kept(record, monkeypatch):
    for rank, result in enumerate("010"):
        write_files(record.work_of(rank), {"out/result": result})
    workdirs.move_to_first(record)
    assert served(record, monkeypatch) == PUSHED | {"out/result": "0", "node-1/out/result": "1"}
    assert workdirs.written(record).keys() == {"out/result", "node-1/out/result"}


@pytest.mark.parametrize("step", [workdirs.move_to_first, workdirs.unite])
def test_nothing_is_put_through_a_symlink_or_over_a_folder(record, folder, monkeypatch, step):
    (storage := folder / "storage").mkdir()
    (record.work / "data").symlink_to(storage)
    write_files(record.work, {"odd/in": "0", "file": "0"})
    write_files(record.work_of(1), theirs := {"data/x": "1", "odd": "1", "file/in": "1"})
    step(record)
    assert list(storage.iterdir()) == []
    assert workdirs.written(record).keys() == {"data", "odd/in", "file", *(f"node-1/{name}" for name in theirs)}


def test_a_file_past_the_longest_path_is_moved_and_moved_back(record):
    bottom = dig(record.work_of(1), 30, "long" * 50)
    workdirs.move_to_first(record)
    assert hash_file(record.work / bottom)[0] == 4
    workdirs.move_back(record)
    assert hash_file(record.work_of(1) / bottom)[0] == 4


def retried_by_an_earlier_release(folder):
    """Gives the record, and what one shared folder would hold."""
    record = new_record(folder, PUSHED, ["*"], workers=3)
    for rank in range(3):
        write_files(record.work_of(rank), {f"{step}/{rank}": "first" for step in ("dropped", "last", "large")})
    write_files(record.work_of(1), {"shard-1": "first"})
    lend(record, 1, 0, "shard-1")
    for lender, borrower in itertools.permutations(range(3), 2):
        for step in ("dropped", "last", "large"):
            lend(record, lender, borrower, f"{step}/{lender}", as_link=step == "large")
    for rank in range(3):  # The second attempt.
        (record.work_of(rank) / f"dropped/{rank}").unlink()
        write_files(record.work_of(rank), {f"last/{rank}": "second", "log": "of 0 and 2" if rank != 1 else "of 1"})
    write_files(record.work_of(1), {"shard-1": "second", "moved": "second"})
    (record.work_of(1) / "moved").rename(record.work / "moved")
    write_files(record.folder, {"moved.jsonl": '["moved", 1]\n'})
    (record.work_of(1) / "latest").symlink_to(record.work_of(1) / "log")
    expected = {f"last/{rank}": "second" for rank in range(3)} | {f"large/{rank}": "first" for rank in range(3)}
    return record, PUSHED | expected | {"shard-1": "second", "moved": "second", "log": "of 0 and 2"} | {
        "node-1/log": "of 1",
        "latest": "of 1",
    }


def test_a_record_with_borrowed_files_still_pulls(folder, monkeypatch):
    record, expected = retried_by_an_earlier_release(folder)
    (record.work_of(1) / "latest").unlink()
    del expected["latest"]
    assert served(record, monkeypatch) == expected


def test_borrowed_files_are_still_known_behind_a_fence(folder):
    """One is raised after every attempt of an earlier release."""
    record, expected = retried_by_an_earlier_release(folder)
    fence.rebuild_folders(record)
    workdirs.unite(record)
    assert seen(record) == expected


class Crash(BaseException):
    pass


def test_uniting_leaves_the_newest_of_all_wherever_it_crashes(folder, monkeypatch):
    def crashing(call):
        def changed(*arguments, **options):
            if next(steps) == last_step:
                raise Crash
            return call(*arguments, **options)

        return changed

    for last_step in itertools.count():
        record, expected = retried_by_an_earlier_release(folder)
        steps, crashed = itertools.count(), False
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "mkdir", "rmdir", "symlink"):
                patch.setattr(os, name, crashing(getattr(os, name)))
            try:
                workdirs.unite(record)
            except Crash:
                crashed = True
        workdirs.unite(record)
        assert seen(record) == expected, last_step
        assert not (record.work / "dropped").exists()
        assert [path for path in expected if (record.work / path).is_symlink()] == ["latest"]
        assert sorted(os.listdir(record.folder)) == ["checked-out-0", "job.json", "manifest.jsonl", "work"]
        remove_tree(record.folder)
        if not crashed:
            break
    assert last_step > 30


def test_uniting_reaches_into_closed_folders_and_needs_no_first_folder(record):
    remove_tree(record.work)
    write_files(record.work_of(2), {"closed/a": "2"})
    (record.work_of(2) / "closed").chmod(0)
    workdirs.unite(record)
    assert (seen(record), list(record.work_folders())) == (PUSHED | {"closed/a": "2"}, [0])
