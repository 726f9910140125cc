"""An attempt whose node was only paused comes back, with the folders and files that it had open."""

import os

import pytest

from tests.support.client import write_files
from tests.support.records import dig
from tpi.files import write_json
from tpi.node.jobs.records import Attempt, Record
from tpi.node.runner import fence


@pytest.fixture
def record(tmp_path):
    write_files(tmp_path / "job", {"work/ckpt/model": "1", "work/log": "1", "work-1/part": "1"})
    return Record(tmp_path / "job")


def test_it_can_change_nothing_through_them(record):
    folders = [os.open(path, os.O_RDONLY) for path in (record.work, record.work / "ckpt", record.work_of(1))]
    with open(record.work / "log", "a") as log:
        fence.rebuild_folders(record)
        log.write("late")
    for folder in folders:
        with pytest.raises(FileNotFoundError):
            os.open("model", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, dir_fd=folder)
        os.close(folder)
    assert [(record.folder / name).read_text() for name in ("work/ckpt/model", "work/log", "work-1/part")] == ["1"] * 3
    assert sorted(os.listdir(record.folder)) == ["work", "work-1"]


def test_times_modes_links_and_odd_entries_stay_and_old_checkpoints_are_not_copied(record):
    (record.work / "latest").symlink_to("ckpt")
    os.mkfifo(record.work / "pipe")
    dig(record.work, 1200, "deep")
    with open(old := record.work / "ckpt/old", "wb") as file:
        file.truncate(1 << 30)
    (record.work / "log").chmod(0o750)
    paths = [record.work / name for name in ("ckpt/old", "ckpt/model", "ckpt", "log")]
    for number, path in enumerate(paths):
        os.utime(path, (number, number))

    def seen():
        return [(path.stat().st_mtime, path.stat().st_mode) for path in paths], old.stat().st_ino

    before = seen()
    fence.rebuild_folders(record)
    assert seen() == before
    assert os.readlink(record.work / "latest") == "ckpt"
    assert sorted(os.listdir(record.work)) == ["ckpt", "deep", "latest", "log", "pipe"]
    fence.remove_tree(record.work)  # pytest cannot, at this depth.


@pytest.mark.parametrize("left", [["work", "work.new"], ["work.old", "work.new"], ["work", "work.old"]])
def test_a_crash_at_any_point_loses_nothing(tmp_path, left):
    write_files(tmp_path, {f"{left[0]}/model": "whole", f"{left[1]}/half": ""})
    fence.rebuild_folders(Record(tmp_path))
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")] == ["work", "work/model"]


@pytest.mark.parametrize(("state", "needed"), [({"lost": False}, False), ({"lost": True}, True), ({}, True)])
def test_only_an_attempt_whose_end_nobody_saw_is_fenced(record, state, needed):
    first = Attempt(record, 1)
    assert not fence.is_needed(first)
    first.workers.mkdir(parents=True)
    write_json(first.state_file, state)
    Attempt(record, 2).folder.mkdir()  # It never began.
    assert fence.is_needed(Attempt(record, 3)) == needed


def test_an_attempt_whose_state_a_power_cut_emptied_is_fenced(record):
    first = Attempt(record, 1)
    first.workers.mkdir(parents=True)
    first.state_file.touch()
    assert fence.is_needed(Attempt(record, 2))
