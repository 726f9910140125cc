"""Saving outputs and serving them, as a user whom permissions bind."""

import errno
import json
import os
import socket

import pytest

from tests.support.client import write_files
from tests.support.records import begin, dig, new_record, served, unprivileged
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.node.jobs import gc, outputs, save_outputs, upload_cache


@pytest.fixture
def folder(monkeypatch):
    with unprivileged() as made:
        monkeypatch.setattr(layout, "UPLOADS", made / "uploads")
        yield made


@pytest.fixture
def record(folder):
    return new_record(folder, {"train.py": "pushed"}, ["out/"])


def give_up(attempt, **state):
    write_files(attempt.folder, {"closed.json": "{}", "state.json": json.dumps(state)})


def test_odd_entries_cost_no_other_output(record, monkeypatch):
    plain = {"out/model.pt": "w", "out/closed/a": "a", "out/secret": "s", os.fsdecode(b"out/\xff\n"): "n"}
    out = write_files(record.work, plain) / "out"
    deep = {f"out/{dig(out, 1200)}": "deep", f"out/{dig(out, 30, 'long' * 50)}": "deep"}
    (out / "closed").chmod(0)
    (out / "secret").chmod(0)
    os.mkfifo(out / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(out / "socket"))
    for name, target in {"loop": "loop", "nowhere": "gone", "up": "..", "zero": "/dev/zero"}.items():
        (out / name).symlink_to(target)

    running = outputs.listing(record, [], has_ended=False)
    assert {"Left out out/closed: Permission denied.", "Left out out/secret: Permission denied."} < {
        *running["warnings"]
    }
    assert len(running["entries"]) == 4
    summary, warnings = outputs.save(begin(record), ["out/"])
    assert served(record, monkeypatch) == plain | deep
    assert summary == {"files": 6, "size": 12, "unmatched": []}
    odd = ["loop", "nowhere", "pipe", "socket", "up", "zero"]
    assert sorted(warning.split()[1] for warning in warnings) == [f"out/{name}" for name in odd]
    assert outputs.listing(record, [])["warnings"] == warnings


def test_a_full_disk_is_no_odd_entry(record, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_files(record.work, {"out/a": "a", "out/b": "b"})
    os.link(record.work / "out/b", record.work / "other-name")
    monkeypatch.setattr(save_outputs.shutil, "copyfile", full)
    with pytest.raises(OSError, match="No space"):
        outputs.save(begin(record), ["out/"])
    assert served(record, monkeypatch) == {"out/a": "a", "out/b": "b"}


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("wanted", "links", "expected", "left_out"),
    [
        (["ckpt/"], {"ckpt": "runs/9"}, {"ckpt/w": "9", "ckpt/a.json": "j"}, []),
        (["ckpt/", "!*.json"], {"ckpt": "{volume}"}, {"ckpt/v": "v", "ckpt/sub/s": "s"}, []),
        (["ckpt", "*.json"], {"ckpt": "runs/9"}, {"ckpt/w": "9", "ckpt/a.json": "j", "runs/9/a.json": "j"}, []),
        (["/runs"], {"runs/last": "9"}, {"runs/9/w": "9", "runs/9/a.json": "j", "runs/last": "-> 9"}, []),
        (["out/", "!*.json"], {"out/best": "../runs/9"}, {"out/best/w": "9"}, []),
        (["out/"], {"out/data": "{volume}"}, {}, ["out/data"]),
        (["out/*"], {"out/data": "{volume}"}, {}, ["out/data"]),
        (["out/data/sub"], {"out/data": "{volume}"}, {"out/data/sub/s": "s"}, []),
        (["data/v", "*.json"], {"data": "{volume}"}, {"data/v": "v", "runs/9/a.json": "j"}, []),
        (["ckpt/"], {"ckpt": "/workspace/sub"}, {"ckpt/s": "s"}, []),
        (["best"], {"best": "/workspace/v"}, {"best": "v"}, []),
        (["root"], {"root": "/"}, {}, ["root"]),
        (["a", "b"], {"a": "{volume}/sub", "b": "{volume}/sub"}, {"a/s": "s", "b": "-> a"}, []),
        (["/a"], {"a": "x", "x/to-y": "../y", "y/to-x": "../x"}, {"a/to-y/to-x": "-> .."}, []),
        (["a/**/none"], {"a": "x", "x/to-y": "../y", "y/to-x": "../x"}, {}, []),
    ],
)
def test_links_to_folders(folder, monkeypatch, wanted, links, expected, left_out, is_saved):
    volume = write_files(folder / "mount/volume", {"v": "v", "stats.json": "j", "sub/s": "s"})
    mounted = {"path": "/workspace", "mount": str(volume.parent), "folder": "volume"}
    record = new_record(folder, {}, wanted, volumes=[mounted])
    write_files(record.work, {"runs/9/w": "9", "runs/9/a.json": "j"})
    for name, target in links.items():
        (record.work / name).parent.mkdir(exist_ok=True)
        (record.work / name).symlink_to(target.format(volume=volume))
    if is_saved:
        outputs.save(begin(record), wanted)
        write_files(volume, {"v": "later", "sub/s": "later"})
    assert served(record, monkeypatch) == expected
    warnings = outputs.listing(record, [])["warnings"]
    assert [warning.removeprefix("Left ").split()[1].rstrip(":") for warning in warnings] == left_out


@pytest.mark.parametrize("is_saved", [False, True])
def test_what_was_no_output_is_served_by_path_or_with_everything(record, monkeypatch, is_saved):
    write_files(record.work, {"out/a.pt": "a", "runs/b.pt": "b", ".hidden": "h", "__pycache__/x.pyc": "c"})
    (record.work / "last").symlink_to(record.work / "runs")
    if is_saved:
        outputs.save(begin(record), ["out/"])
    assert served(record, monkeypatch) == {"out/a.pt": "a"}
    assert served(record, monkeypatch, ["out", "runs/*.pt"]) == {"out/a.pt": "a", "runs/b.pt": "b"}
    everything = {"out/a.pt": "a", "runs/b.pt": "b", ".hidden": "h", "last": "-> runs"}
    assert served(record, monkeypatch, everything=True) == everything
    assert served(record, monkeypatch, ["*/*.pt"]).keys() == {"out/a.pt"}
    assert served(record, monkeypatch, ["*/*.pt"], everything=True).keys() == {"out/a.pt", "runs/b.pt"}
    assert outputs.listing(record, ["train.py", "typo", "out", "runs"])["missing"] == ["train.py", "typo"]


def test_a_job_that_saves_nothing_says_what_it_wrote(record):
    write_files(record.work, {"outs/model.pt": "weights", "log": "1", "__pycache__/x.pyc": "c"})
    summary, _ = outputs.save(begin(record), ["out/"])
    assert summary["written"] == {"files": 2, "size": 8, "largest": ["outs/model.pt", "log"]}


def test_pushed_files_do_not_pass_for_results(folder):
    pushed = {"results.json": "old", "same.txt": "deterministic", "a.pt": "start"}
    record = new_record(folder, pushed, wanted := ["results.json", "same.txt", "*.pt"])
    write_files(record.work, {"result.json": "new", "same.txt": "deterministic", "runs/b.pt": "b"})
    summary, warnings = outputs.save(begin(record), wanted)
    assert warnings == ["Output pattern 'results.json' matched only pushed files, which the job never wrote."]
    assert summary["written"] == {"files": 1, "size": 3, "largest": ["result.json"]}


def test_gc_removes_what_a_cut_off_attempt_was_copying(record):
    junk = {"project.tar": "1", "work.new/a": "22", "work-1.partial/a": "333"}
    write_files(record.folder, junk | {"work-2.old/a": "the job's", "work-2.new/a": "the job's", "work/own": "x"})
    assert gc._working_copies(record, upload_cache.Cache("ada")) == 6
    assert sorted(path.name for path in record.folder.glob("[pw]*")) == ["work", "work-2.new", "work-2.old"]
    assert sorted(os.listdir(record.work)) == ["own", "train.py"]


@pytest.mark.parametrize("state", [{}, {"status": "Failed", "interrupted": True}, {"status": "Failed", "lost": [1]}])
def test_a_worker_that_comes_back_cannot_change_saved_outputs(record, monkeypatch, state):
    first, model = begin(record), write_files(record.work, {"out/model.pt": ""}) / "out/model.pt"
    with model.open("wb", buffering=0) as still_open:
        give_up(first, **state)
        second = begin(record, 2)
        model.write_text("attempt 2")
        outputs.save(second, ["out/"])
        still_open.write(b"attempt 1")
    with pytest.raises(PermissionError):
        model.write_text("attempt 1")
    assert model.samefile(record.outputs / "out/model.pt")
    model.unlink()
    model.write_text("attempt 1")
    assert served(record, monkeypatch) == {"out/model.pt": "attempt 2"}


def test_the_next_attempt_can_write_what_an_interrupted_one_saved(record, monkeypatch):
    write_files(record.work, {"out/model.pt": "attempt 1"})
    outputs.save(first := begin(record), ["out/"])
    give_up(first, status="Failed", interrupted=True)
    second = begin(record, 2)
    write_files(record.work, {"out/model.pt": "attempt 2"})
    assert served(record, monkeypatch) == {"out/model.pt": "attempt 2"}
    outputs.save(second, ["out/"])
    assert served(record, monkeypatch) == {"out/model.pt": "attempt 2"}


@pytest.mark.parametrize("resumes", ["while the next runs", "after the next has saved"])
@pytest.mark.parametrize("paused_at", ["make_parents", "_hard_link", "_copy", "file_entry", "write_json"])
def test_a_coordinator_paused_while_saving_harms_no_later_attempt(record, monkeypatch, paused_at, resumes):
    give_up(begin(record))  # So that the paused one copies, as well as links.
    paused, later, call = begin(record, 2), [], getattr(save_outputs, paused_at)
    newest = {"out/a": "later", "out/b": "later"}

    def pause(*arguments):
        monkeypatch.setattr(save_outputs, paused_at, call)
        give_up(paused)
        later.append(begin(record, 3))
        write_files(record.work, newest)
        if resumes == "after the next has saved":
            outputs.save(later.pop(), ["out/"])
        return call(*arguments)

    write_files(record.work, dict.fromkeys(newest, "early"))
    monkeypatch.setattr(save_outputs, paused_at, pause)
    with pytest.raises((TpiError, FileNotFoundError)):
        outputs.save(paused, ["out/"])
    assert {name: (record.work / name).read_text() for name in newest} == newest
    if later:
        write_files(record.work, newest)
        outputs.save(later.pop(), ["out/"])
    assert served(record, monkeypatch) == newest
    assert outputs.listing(record, [])["saved"]
    assert not os.access(record.work / "out/a", os.W_OK, effective_ids=True)
    assert sorted(os.listdir(paused.folder)) == ["closed.json", "state.json", "workers"]


def test_an_earlier_attempts_state_that_a_power_cut_emptied_costs_no_output(record, monkeypatch):
    write_files(begin(record).folder, {"state.json": ""})
    write_files(record.work, {"out/model": "w"})
    outputs.save(begin(record, 2), ["out/"])
    assert (record.saved_outputs() is not None, served(record, monkeypatch)) == (True, {"out/model": "w"})
