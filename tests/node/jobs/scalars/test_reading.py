import errno
import json
import os
import time

import pytest

from tests.support.client import write_files
from tests.support.scalars import append, curves, events, lines, reply
from tpi.node.jobs import extra_files
from tpi.node.jobs.scalars import curves as limits
from tpi.node.jobs.scalars import finding, json_rows, reading, sources
from tpi.node.jobs.workdirs import WorkingFolder

NAME = "events.out.tfevents.1"
OLD, NEW = lines({"step": 1, "loss": 9}, {"step": 2, "loss": 8}), lines({"step": 1, "loss": 3})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"runs/{NAME}.z.7.0", f"runs/{NAME}.a.8.0"),
        (f"runs/Dec31_23-59-00_gpu-0/{NAME}.gpu-0.7.0", f"runs/Jan01_00-10-00_gpu-1.lan/{NAME}.gpu-1.lan"),
        (f"lightning_logs/version_9/{NAME}.a.7.0", f"lightning_logs/version_10/{NAME}.a.7.0"),
        (f"outputs/2026-12-31/23-59-00/{NAME}.a", f"outputs/2027-01-01/00-10-00/{NAME}.a"),
        (f"logs/20261231-235900/{NAME}.a.7.0.v2", f"logs/20270101-001000/{NAME}.a.7.0.v2"),
        (f"runs/ppo__1798698168/{NAME}.a", f"runs/ppo__1798699999/{NAME}.a"),
    ],
)
def test_a_restart_replaces_the_steps_that_it_does_again(jobs, first, second):
    record = jobs.new({first: events([(1, 5), (2, 4), (3, 1), (4, 3)], began=10), second: events([(3, 2)], began=20)})
    assert curves(record) == {"loss": [(1, 5), (2, 4), (3, 2)]}
    assert [(each["last"], each["min"], each["file"]) for each in reply(record)["scalars"]] == [(2, 1, second)]


def test_so_does_one_that_appends_or_prints(jobs):
    first, second = (lines(*({"step": step, "loss": x} for step in steps)) for steps, x in (([1, 2, 3], 5), ([2], 4)))
    assert curves(jobs.new({"a.jsonl": first + second})) == {"loss": [(1, 5), (2, 4)]}
    write_files((record := jobs.new()).folder, {"attempts/1/workers/0/log": first, "attempts/2/workers/0/log": second})
    assert curves(record) == {"loss": [(1, 5), (2, 4)]}


def test_the_first_rank_speaks_for_all_but_separate_runs_and_workers_stay_apart(jobs):
    ranks = {f"tb/rank_{rank}/{NAME}": events([(1, rank)], began=10 + rank) for rank in (0, 1, 10)}
    assert curves(jobs.new(ranks)) == {"loss": [(1, 0)]}
    folds = {f"out/fold{fold}/metrics.jsonl": lines({"step": 1, "loss": fold}) for fold in (0, 1)}
    assert curves(jobs.new(folds)) == {"fold0/loss": [(1, 0)], "fold1/loss": [(1, 1)]}
    write_files((record := jobs.new({"a.jsonl": NEW}, workers=2)).work_of(1), {"a.jsonl": OLD})
    assert curves(record) == {"loss": [(1, 3)], "node-1/loss": [(1, 9), (2, 8)]}


def test_what_was_pushed_is_not_the_jobs_but_what_it_appends_or_writes_again_is(jobs):
    record = jobs.new(pushed={"a.jsonl": OLD})
    assert curves(record) == {}
    append(record.work / "a.jsonl", lines({"step": 5, "loss": 3}))
    assert curves(record) == {"loss": [(5, 3)]}
    assert curves(jobs.new({"a.jsonl": OLD + lines({"step": 5, "loss": 3})}, {"a.jsonl": OLD})) == {"loss": [(5, 3)]}
    record = jobs.new(pushed={"a.jsonl": OLD})
    assert curves(record) == {}
    write_files(record.work, {"a.jsonl": OLD})
    assert curves(record) == {"loss": [(1, 9), (2, 8)]}
    assert curves(jobs.new({"a.jsonl": NEW * 3}, {"a.jsonl": OLD}))["loss"][-1][1] == 3


def test_pushed_results_do_not_crowd_out_the_jobs_own(jobs, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_FILES", 3)
    record = jobs.new({"z.jsonl": NEW}, {f"metrics-{number}.jsonl": OLD for number in range(5)})
    assert curves(record) == {"loss": [(1, 3)]}
    write_files(record.work, {f"{number}.jsonl": "" for number in range(5)})
    assert reply(record)["warnings"] == [f"Job {record.id} has too many files to search them all for scalars."]


def test_environments_caches_links_and_borrowed_files_are_not_the_jobs(jobs, tmp_path, monkeypatch):
    places = ["env/lib/python3.11/site-packages/x", "venv/share", ".cache", "wandb/run", "node_modules/x", "input"]
    record = jobs.new({f"{place}/metrics.jsonl": OLD for place in places} | {"venv/pyvenv.cfg": ""})
    (record.work / "shared").symlink_to(write_files(tmp_path / "storage", {"metrics.jsonl": OLD}))
    (record.work / "linked.jsonl").symlink_to(tmp_path / "storage/metrics.jsonl")
    os.mkfifo(record.work / "pipe.jsonl")
    monkeypatch.setattr(WorkingFolder, "is_borrowed", lambda _, path: path.startswith("input/"))
    assert curves(record) == {}


def test_a_downloads_events_are_older_than_the_job_but_a_resumed_job_keeps_its_past(jobs):
    files = {f"model/runs/{NAME}": events([(1, 5)], began=time.time() - 3600)}
    assert curves(jobs.new(files, created=time.time())) == {}
    assert curves(jobs.new(files, created=time.time(), resumes="j-00000000gone")) == {"loss": [(1, 5)]}
    files[f"out/{NAME}"] = events([(1, 2)], began=time.time() - 1000)
    second = jobs.new(created=time.time() - 500, resumes=jobs.new(created=time.time() - 2000).id)
    assert curves(jobs.new(files, created=time.time(), resumes=second.id)) == {"loss": [(1, 2)]}


def test_a_file_that_is_written_anew_or_removed_is_noticed(jobs):
    record = jobs.new({"a.jsonl": NEW})
    assert curves(record) == {"loss": [(1, 3)]}
    write_files(record.work, {"a.jsonl": OLD})
    assert curves(record) == {"loss": [(1, 9), (2, 8)]}
    (record.work / "a.jsonl").unlink()
    assert curves(record) == {}


def test_a_long_file_is_read_once_in_pieces_and_keeps_its_spikes(jobs, monkeypatch):
    spikes, starts = {7: 1000, 12_345: 50, 20_001: -50}, []
    record = jobs.new({"a.jsonl": lines(*({"step": n, "x": spikes.get(n, n % 3)} for n in range(30_000)))})

    def read(file, offset, read=json_rows.read, **options):
        starts.append(offset)
        return read(file, offset, **options)

    monkeypatch.setattr(json_rows, "read", read)
    while (found := reply(record, "Completed", seconds=0))["unread"]:
        assert not (record.folder / "scalars/summary").exists()
    (scalar,), points = found["scalars"], dict(curves(record)["x"])
    assert (scalar["step"], scalar["last"], scalar["min"], scalar["max"]) == (29_999, 2, -50, 1000)
    assert (len(points) <= limits.MOST, spikes.items() <= points.items()) == (True, True)
    assert len(set(starts)) == len([start for start in starts if start]) + 1 > 2


def test_an_ended_job_is_summed_up_from_its_cache_and_a_damaged_cache_is_made_again(jobs, monkeypatch):
    record = jobs.new({"a.jsonl": OLD + lines({"step": 2, "lr": 1})})
    request = {"id": record.id, "ids": [record.id, "j-00000000gone"], "like": "loss"}
    loss = {"name": "loss", "axis": "step", "step": 2, "last": 8, "min": 8, "max": 9}
    expected = {"summaries": {record.id: [loss]}, "names": ["loss", "lr"], "unread": [], "warnings": []}
    assert reading.summaries(request) == expected
    for file in (record.folder / "scalars").iterdir():
        file.write_bytes(file.read_bytes().replace(b"8.0", b"7.0"))
    assert reading.summaries(request) == expected
    monkeypatch.setattr(reading, "of", None)
    assert reading.summaries(request) == expected
    assert extra_files._OF_TPI.fullmatch(f"{record.id}/scalars")


def test_a_data_set_does_not_hide_the_logs_beside_it(jobs, monkeypatch):
    monkeypatch.setattr(finding, "_MOST_ENTRIES", 400)
    data = {f"data/class-{number}/1.jpg": "" for number in range(100)}
    assert curves(jobs.new(data | {"out/a/b/c/metrics.jsonl": NEW})) == {"loss": [(1, 3)]}
    assert "too many files" in reply(jobs.new(data))["warnings"][0]


def test_countless_tags_leave_room_for_the_loss(jobs):
    found = reply(jobs.new({"a.jsonl": lines({"step": 1} | {f"norm/{n}": n for n in range(2000)}) + NEW}))
    assert (len(found["scalars"]), found["scalars"][0]["name"]) == (sources.MOST_TAGS + 1, "loss")
    assert found["warnings"] == ["Beyond 300 scalars, only losses and scores are read of a.jsonl."]


def test_secrets_in_tags_and_paths_are_masked_and_stay_so(jobs):
    token = "hf_" + "a1" * 17
    record = jobs.new({"hunter2/a.jsonl": lines({"step": 1, "x/hunter2": 1, token: 2})})
    write_files(record.secrets.parent, {record.id: json.dumps({"PASSWORD": "hunter2"})})
    assert list(curves(record)) == ["***", "x/***"]
    record.secrets.unlink()
    append(record.work / "hunter2/a.jsonl", lines({"step": 2, "x/hunter2": 5}))
    assert curves(record, "Completed")["x/***"] == [(1, 1), (2, 5)]
    stored = json.dumps(reply(record)) + "".join(file.read_text() for file in (record.folder / "scalars").iterdir())
    assert ("hunter2" in stored, token in stored) == (False, False)


def test_a_damaged_record_or_a_cache_that_cannot_be_written_is_no_error(jobs):
    (record := jobs.new({"a.jsonl": NEW})).folder.joinpath("scalars").touch()
    assert curves(record, "Completed") == {"loss": [(1, 3)]}
    record.manifest.write_text("{")
    assert reply(record)["warnings"][0].startswith(f"The scalars of job {record.id} cannot be read. The list of")


def test_what_a_failing_disk_hid_is_not_remembered_as_absent(jobs, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    record = jobs.new({"a.jsonl": NEW})
    with monkeypatch.context() as failing:
        failing.setattr(json_rows, "read", fail)
        assert "Input/output error" in reply(record, "Completed")["warnings"][0]
    assert curves(record, "Completed") == {"loss": [(1, 3)]}
