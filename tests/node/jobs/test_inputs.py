"""A job gets the outputs of others, which it cannot spoil and which do not count as its own."""

import errno
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.support.chains import adas_jobs, files_in
from tests.support.client import write_files
from tests.support.records import served
from tests.support.scalars import append, curves, events, lines
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import remove_tree, write_json
from tpi.node import slurm
from tpi.node.backup import survey
from tpi.node.jobs import extra_files, gc, inputs, orders, reconcile, staging, upload_cache, workdirs
from tpi.node.jobs.records import Attempt
from tpi.node.runner import fence


@pytest.fixture
def jobs(monkeypatch):
    with adas_jobs(monkeypatch) as made:
        yield made


def delete(record):
    staging.before_deleting([record.id])
    remove_tree(record.folder)


def test_folders_and_files_are_at_their_paths_with_their_times_and_nothing_is_copied(jobs):
    source = jobs.ran({"out/a/model.pt": "weights", "out/log": "log", "other": "x"})
    job = jobs.staged({"data/load.py": "code"}, inputs={"data/in": f"{source.id}/out", "m.pt": f"{source.id}/out/log"})
    assert files_in(job.work) == {
        "data/load.py": "code",
        "data/in/a/model.pt": "weights",
        "data/in/log": "log",
        "m.pt": "log",
    }
    model, saved = job.work / "data/in/a/model.pt", source.outputs / "out/a/model.pt"
    assert model.samefile(saved)
    assert os.readlink(model).startswith(f"{jobs.folder}/view/jobs/ada/{job.id}/inputs/")
    assert model.parent.stat().st_mtime_ns == saved.stat().st_mtime_ns
    assert jobs.released == [job.id]
    assert not job.staging.exists()


def test_only_what_the_job_changed_is_saved_pulled_and_archived(jobs, monkeypatch):
    source = jobs.ran({"ckpt/1.pt": "one", "ckpt/last.pt": "one", "data/a": "a", "data/b": "b"})
    wanted = {"ckpt": f"{source.id}/ckpt", "data": f"{source.id}/data"}
    job = jobs.staged(inputs=wanted, outputs=["**", "ckpt/"])
    assert [(job.work / path).is_symlink() for path in ("ckpt/1.pt", "data/a")] == [False, True]
    (job.work / "data/b").unlink()
    own = {"ckpt/last.pt": "two", "data/b": "new", "data/index": "beside them"}
    write_files(job.work, own)
    jobs.end(job)
    assert served(job, monkeypatch, everything=True) == files_in(job.outputs) == own
    assert extra_files.find("ada", job.id, unlock=True).files() == {}
    assert (source.outputs / "ckpt/last.pt").read_text() == "one"

    assert gc._working_copies(job, upload_cache.Cache("ada")) == len("one")
    assert files_in(job.work) == own | {"data/a": "a"}
    assert all(extra_files._OF_TPI.fullmatch(f"{job.id}/{name}") for name in os.listdir(job.folder))


def test_symlinks_among_the_outputs_lead_to_the_same_files(jobs):
    links = {
        "best": "runs/7",
        "runs/7/vocab": "../../vocab",
        "runs/7/same": "model",
        "runs/7/up": "../../lib",
        "lib/back": "../runs/7",
    }
    source = jobs.ran({"runs/7/model": "weights", "vocab": "words", "lib/code": "code"}, links=links)
    job = jobs.staged(inputs={"m": f"{source.id}/best", "v": f"{source.id}/best/vocab"})
    delete(source)
    assert files_in(job.work) == {
        "m/model": "weights",
        "m/same": "weights",
        "m/vocab": "words",
        "m/up/code": "code",
        "v": "words",
    }
    assert (job.work / "m/up/back").resolve() == job.work / "m"
    assert workdirs.written(job) == {}


def test_an_output_that_links_to_an_input_is_pulled_on_a_node_that_lacks_the_mount(jobs, monkeypatch):
    job = jobs.staged(inputs={"in": jobs.ran({"vocab": "words"}).id}, outputs=["out/"])
    shutil.copytree(job.work / "in", job.work / "out", symlinks=True)  # As `cp -r` would.
    (jobs.folder / "view").unlink()
    assert served(jobs.end(job, "Failed", saves=False), monkeypatch) == {"out/vocab": "words"}


def test_the_scalars_of_an_input_are_not_the_jobs_even_if_it_appends_to_them(jobs):
    theirs, own = lines({"step": 1, "loss": 1}, {"step": 2, "loss": 2}), lines({"step": 3, "loss": 5})
    source = jobs.ran({"metrics.jsonl": theirs, "events.out.tfevents.1": events([(1, 7)], "lr", time.time())})
    job = jobs.staged(inputs={"run": source.id}, outputs=["run/"])
    assert curves(job) == {}
    append(job.work / "run/metrics.jsonl", own)
    assert curves(job) == {"loss": [(3, 5)]}
    write_files(job.work, {"run/metrics.jsonl": lines(*({"step": step, "loss": 4} for step in (1, 2, 3)))})
    assert curves(job) == {"loss": [(1, 4), (2, 4), (3, 4)]}


def test_inputs_stay_borrowed_through_a_fence_and_are_backed_up_once(jobs):
    source = jobs.ran({"copied.pt": "c" * 1000, "linked": "l" * 50_000})
    job = jobs.staged(inputs={"in": source.id}, outputs=["*.pt"])
    fence.rebuild_folders(job)
    assert workdirs.written(job) == {}
    delete(source)
    tally = survey._Tally()
    tally.add_job(job, {"status": "Completed"})
    assert (tally.left_out, 52_000 < tally.size < 60_000) == ({}, True)


@pytest.mark.parametrize("saves", [True, False], ids=["saved", "its node died"])
def test_the_checkpoint_of_a_job_that_did_not_complete_comes_with_a_warning(jobs, saves):
    source = jobs.ran({"last.pt": "half", "junk": ""}, status="Error", saves=saves, outputs=["*.pt"])
    assert jobs.request(inputs={"in": source.id})["warnings"] == [
        f"Input in may be incomplete: {source.id} ended as Error."
    ]
    assert files_in(jobs.staged(inputs={"in": source.id}).work) == {"in/last.pt": "half"}


def test_a_sweep_gives_a_folder_for_each_job_that_has_the_path(jobs):
    sweep, (first, second, third) = jobs.sweep(
        ({"out/a": "1"}, {}), ({"out/a": "2"}, {}), ({"log": ""}, {"status": "Error"})
    )
    (warning,) = jobs.request(inputs={"runs": f"{sweep}/out"})["warnings"]
    assert warning == f"Input runs is without 1 job of its sweep: {third.id} has no output 'out'. It has log."
    job = jobs.staged(inputs={"runs": f"{sweep}/out"})
    assert files_in(job.work) == {f"runs/{first.id}/out/a": "1", f"runs/{second.id}/out/a": "2"}


def test_what_cannot_be_had_is_refused_with_what_there_is(jobs):
    source, empty = jobs.ran({"out/a": "", "out/b": "", "log": ""}), jobs.ran({})
    refused = {
        f"{source.id}/out/c": f"{source.id} has no output 'out/c'. It has out/a, out/b.",
        f"{source.id}/ou": f"{source.id} has no output 'ou'. It has log, out.",
        empty.id: f"{empty.id} saved no outputs.",
        "j-999999999999": "you have no job j-999999999999 on 'c'. See `tpi job list`.",
    }
    for reference, said in refused.items():
        with pytest.raises((BadInput, NotFound)) as raised:
            jobs.request(inputs={"in": reference})
        assert str(raised.value) == f"inputs: in: {said}"
    with pytest.raises(BadInput, match="the project's data is a file"):
        jobs.push({"data": "x"}, inputs={"data/in": source.id})


def test_a_job_waits_for_its_source_and_is_canceled_if_that_lacks_the_path(jobs, monkeypatch):
    source = jobs.push(outputs=["**"])
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [slurm.Queued("1", 0, "ada", "RUNNING", "", "", source.id)])
    good, bad = (jobs.push(inputs={"in": f"{source.id}/{name}"}) for name in "ab")
    assert good.awaited() == [source.id]
    assert reconcile.due_for_staging() == {}

    write_files(source.work, {"a": "1"})
    jobs.end(source)
    for job in (good, bad):
        reconcile._release(job, "0", {})
        assert jobs.released == [good.id] * (job is bad)
        staging.main(job.id)
    assert jobs.released == [good.id]
    assert bad.cancellation()["reason"] == f"it cannot have its input in: {source.id} has no output 'b'. It has a"


def test_a_queued_job_and_its_reruns_keep_their_inputs_whatever_is_deleted(jobs):
    source = jobs.ran({"a": "1"})
    settings = {"inputs": {"in": source.id}}
    job = jobs.push(**settings)
    delete(source)
    assert staging.still_kept([source.id])[0].endswith(f"{job.id}.")
    staging.main(job.id)
    again = jobs.push(rerun_of=jobs.end(job).id, **settings)
    delete(job)
    staging.main(again.id)
    assert files_in(again.work) == {"in/a": "1"}


def test_an_input_that_a_rerun_adds_takes_the_place_of_pushed_files(jobs):
    pushed = {"in/stale": "old", "train.py": "code"}
    source, first = jobs.ran({"a": "1"}), jobs.ran({}, pushed)
    settings = {"inputs": {"in": source.id}, "rerun_of": first.id}
    assert jobs.request(**settings)["warnings"] == ["Left out of the pushed files, since an input takes its place: in."]
    assert files_in(jobs.staged(pushed, **settings).work) == {"in/a": "1", "train.py": "code"}


def test_a_retry_gets_back_what_was_removed_and_nothing_goes_through_a_link(jobs, monkeypatch):
    source = jobs.ran({"a": "1", "b": "2", "sub/c": "3"})
    job, storage = jobs.staged(inputs={"in": source.id}), jobs.folder / "storage"
    for path in ("in/a", "in/b", "in/sub/c"):
        (job.work / path).unlink()
    (job.work / "in/sub").rmdir()
    storage.mkdir()
    (job.work / "in/sub").symlink_to(storage)
    write_files(job.work, {"in/b": "its own"})
    with pytest.raises(TpiError, match="cannot show inputs read-only"):
        inputs.provide(Attempt(job, 2), 0, job.work)
    monkeypatch.setattr(inputs, "_is_mounted_read_only", lambda: True)
    inputs.provide(Attempt(job, 2), 0, job.work)
    assert files_in(job.work) == {"in/a": "1", "in/b": "its own"}
    assert os.listdir(storage) == []


def test_copies_need_room_for_each_job_and_links_need_none(jobs, monkeypatch):
    source = jobs.ran({"model.pt": "w" * (1 << 20)})
    settings = {"inputs": {"in": source.id}, "members": [{"N": "1"}, {"N": "2"}]}
    queued = jobs.push(inputs={"in": source.id}, outputs=["*.pt"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    assert jobs.request(**settings, outputs=["*.pt", "!/in/**"])["warnings"] == []
    with pytest.raises(TpiError, match=r"also match needs 18\.0 MiB on the cluster, which has 1\.0 MiB"):
        jobs.request(**settings, outputs=["*.pt"])
    staging.main(queued.id)
    assert "needs 17.0 MiB" in queued.cancellation()["reason"]
    assert jobs.released == []


def test_a_sweep_has_its_inputs_where_a_file_may_have_only_a_few_links(jobs, monkeypatch):
    source, link = jobs.ran({"a": "1"}), os.link

    def link_a_few(old, new):
        if os.stat(old).st_nlink >= 3:
            raise OSError(errno.EMLINK, "Too many links")
        link(old, new)

    members = [jobs.push(inputs={"in": source.id}) for _ in range(4)]
    monkeypatch.setattr(os, "link", link_a_few)
    for job in members:
        job.staging.unlink()
        orders.mark(job, job.job(), jobs.folder)
    assert list(map(len, reconcile.due_for_staging().values())) == [2, 2]
    for job in members[::2]:
        staging.main(job.id)
    assert [files_in(job.work) for job in members] == [{"in/a": "1"}] * 4


def test_a_job_that_was_released_by_hand_does_not_run_without_its_inputs(jobs):
    job = jobs.push(inputs={"in": jobs.ran({"a": "1"}).id})
    with pytest.raises(TpiError, match="released by hand"):
        inputs.provide(Attempt(job, 1), 0, job.work)


def test_with_a_damaged_record_inputs_count_as_written(jobs):
    job = jobs.staged(inputs={"in": jobs.ran({"a": "1"}).id})
    write_json(job.job_file, {"format": 1})
    assert list(workdirs.written(job)) == ["in/a"]
