"""A further worker's way from its throwaway copy to the shared folder."""

import os
import shutil

import pytest

from tests.support.client import write_files
from tests.support.records import begin, new_record
from tpi.formats import layout
from tpi.node.runner import workdir
from tpi.node.runner.frameworks import Place


@pytest.fixture
def workers(tmp_path, monkeypatch):
    for name in ("UPLOADS", "SCRATCH"):
        (tmp_path / name).mkdir()
        monkeypatch.setattr(layout, name, tmp_path / name)
    record = new_record(tmp_path, {"train.py": "code", "old": "pushed"})
    attempt, made = begin(record), []
    workdir.pack(record, "tpi-j-test")
    shutil.rmtree(layout.UPLOADS)  # A worker reads the one file, and no other of the file server's.
    for rank in range(2):
        attempt.log(rank).parent.mkdir()
        (scratch := tmp_path / f"scratch-{rank}").mkdir()
        made.append(workdir.Workdir(attempt, Place(rank, ["a", "b"], 1), scratch, shared=True, prepares=True))
        made[-1].make()
    return made


def test_it_brings_what_only_it_made_and_replaces_nothing(workers, tmp_path):
    first, other = workers
    copy = other.current
    assert (copy / "train.py").read_text() == "code"
    write_files(first.current, {"data/shard-0": "0", "build": "0", "odd": "0"})
    (first.current / "old").unlink()
    (first.current / "link").symlink_to(elsewhere := write_files(tmp_path / "storage", {"kept": ""}))
    write_files(copy, {"data/shard-1": "1", "build": "1", "odd/in": "1", "link/in": "1", "logs/1/log": "1"})
    (copy / "mine").symlink_to("logs/1")
    first.list_prepared()

    other.join()
    found = {str(path.relative_to(copy)): path.read_text() for path in copy.rglob("*") if path.is_file()}
    expected = {"data/shard-0": "0", "data/shard-1": "1", "logs/1/log": "1", "build": "0", "odd": "0"}
    assert found == expected | {"train.py": "code"}
    assert (os.readlink(copy / "mine"), os.listdir(elsewhere)) == ("logs/1", ["kept"])
    assert copy.resolve() == other.current == first.current


def test_one_that_is_never_launched_keeps_its_outputs_alone(workers):
    first, other = workers
    write_files(other.current, {"logs/1": "why not", "half-a-download": ""})
    other.keep_outputs(["logs/"])
    assert sorted(os.listdir(first.current)) == ["logs", "old", "train.py"]
    assert (first.current / "logs/1").read_text() == "why not"
