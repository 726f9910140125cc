"""A resumed job begins with a copy of what the first one wrote, and leaves the first as it was."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.support.chains import adas_jobs, files_in
from tests.support.client import write_files
from tpi.errors import BadInput, TpiError
from tpi.files import remove_tree, write_json
from tpi.node.jobs import copying, gc, inputs, reconcile, staging, upload_cache, workdirs

PUSHED = {"train.py": "code", "conf/a": "1234", "conf/b": "b", "stale/last.pt": "pulled"}


@pytest.fixture
def jobs(monkeypatch):
    with adas_jobs(monkeypatch) as made:
        yield made


def resumed(jobs, first, pushed=None, **settings):
    return jobs.staged(pushed, rerun_of=first.id, resume=True, **settings)


@pytest.mark.parametrize("collected", [False, True])
def test_it_has_what_the_first_wrote_and_lacks_what_that_removed(jobs, collected):
    written = {"out/model.pt": "weights", "notes": "no output", "conf/a": "4321"}
    first = jobs.ran(written, PUSHED, outputs=["out/"], status="Canceled")
    remove_tree(first.work / "stale")
    (first.work / "conf/b").unlink()
    write_files(
        first.work, {"conf/b/c": "now a folder", "__pycache__/a.pyc": "", ".venv/pyvenv.cfg": "", ".venv/bin/pip": ""}
    )
    if collected:
        assert gc._working_copies(first, upload_cache.Cache("ada")) == len("code")
    before = files_in(first.folder)

    job = resumed(jobs, first, PUSHED, outputs=["out/"])
    own = written | {"conf/b/c": "now a folder"}
    assert files_in(job.work) == own | {"train.py": "code"}
    assert workdirs.written(job).keys() == own.keys()
    write_files(job.work, {"out/model.pt": "better"})
    assert files_in(first.folder) == before

    remove_tree(first.folder)
    assert files_in(jobs.end(job).outputs) == {"out/model.pt": "better"}
    assert files_in(resumed(jobs, job, PUSHED).work) == files_in(job.work)


def test_after_an_earlier_releases_gc_no_pushed_file_is_taken_for_removed(jobs):
    first = jobs.ran({"a": "1"}, {"train.py": "code"}, outputs=["a"])
    (first.work / "train.py").unlink()
    (first.folder / "collected").touch()
    assert files_in(resumed(jobs, first, {"train.py": "code"}).work) == {"a": "1", "train.py": "code"}


def test_the_newest_checkpoint_is_still_the_newest(jobs):
    times = {"checkpoint-1000/m": 3, "checkpoint-1000": 4, "checkpoint-500/m": 1, "checkpoint-500": 2}
    first = jobs.ran({"checkpoint-1000/m": "new", "checkpoint-500/m": "old"})
    for path, time in times.items():
        os.utime(first.work / path, (time, time))
    job = resumed(jobs, first)
    assert {path: (job.work / path).stat().st_mtime for path in times} == times
    assert sorted(times, key=lambda path: os.path.getctime(job.work / path)) == sorted(times, key=times.get)


@pytest.mark.parametrize("name", ["ckpt/{}/m", "ckpt/{}"], ids=["folders", "files"])
@pytest.mark.parametrize("how", ["resumed", "retried"])
def test_an_input_never_looks_newer_than_the_jobs_own_checkpoint(jobs, name, how):
    def set_time(folder, step):
        for path in {name.format(step), f"ckpt/{step}"}:
            os.utime(folder / path, (step, step))

    def steps_by(time, job):
        return [int(path.name) for path in sorted((job.work / "ckpt").iterdir(), key=time)]

    source = jobs.ran({name.format(step): "old" for step in (5, 10)})
    for step in (5, 10):
        set_time(source.outputs, step)
    settings = {"inputs": {"ckpt": f"{source.id}/ckpt"}, "outputs": ["ckpt/"]}
    job = jobs.staged(**settings)
    assert steps_by(os.path.getctime, job) == [5, 10]

    write_files(job.work, {name.format(10): "scored", name.format(15): "new"})
    for step in (10, 15):
        set_time(job.work, step)
    if how == "resumed":
        job = resumed(jobs, jobs.end(job), **settings)
    else:
        subprocess.run(["rm", "-r", job.work / "ckpt/5"], check=True)
        inputs.Inputs(job).put_in(job.work)
    assert steps_by(os.path.getmtime, job) == steps_by(os.path.getctime, job) == [5, 10, 15]
    assert sorted(workdirs.written(job)) == [name.format(10), name.format(15)]


def test_links_holes_and_modes_are_kept_and_no_link_leads_to_the_first(jobs):
    first = jobs.ran({"runs/7/m": "weights", "run.sh": "true"}, outputs=[])
    links = {"last": f"{first.work}/runs/7", "near": "runs/7", "data": "/mnt/data"}
    for name, target in links.items():
        (first.work / name).symlink_to(target)
    os.link(first.work / "runs/7/m", first.work / "twin")
    with (first.work / "sparse").open("wb") as file:
        file.seek(1 << 30)
        file.write(b"end")
    (first.work / "run.sh").chmod(0o500)
    (first.work / "runs").chmod(0)
    os.mkfifo(first.work / "pipe")

    job = resumed(jobs, first)
    assert {name: os.readlink(job.work / name) for name in links} == links | {"last": f"{job.work}/runs/7"}
    assert (job.work / "twin").samefile(job.work / "last/m")
    assert not (job.work / "twin").samefile(first.work / "twin")
    assert (job.work / "run.sh").stat().st_mode & 0o777 == 0o700
    with (job.work / "sparse").open("rb") as file:
        file.seek(1 << 30)
        assert file.read() == b"end"
        assert os.fstat(file.fileno()).st_blocks < 1000


def test_each_worker_gets_its_own_and_credential_files_are_left_to_be_sent_anew(jobs):
    first = jobs.ran({"state": "0", ".env": "KEY=changed by the job"})
    write_json(first.job_file, first.job() | {"credential_files": [".env"]})
    write_files(first.work_of(1), {"state": "1", "shard": "1"})
    workdirs.move_to_first(first)
    workdirs.move_back(job := resumed(jobs, first))
    assert [files_in(job.work_of(rank)) for rank in (0, 1)] == [{"state": "0"}, {"state": "1", "shard": "1"}]


def test_inputs_are_linked_anew_and_not_copied(jobs):
    old, new = jobs.ran({"step-9/m": "old"}), jobs.ran({"step-5/m": "new"})
    first = jobs.ran({"in/index": "own"}, inputs={"in": old.id})
    os.symlink(os.readlink(first.work / "in/step-9/m"), first.work / "copied")  # As `cp -r` would.
    same, other = (resumed(jobs, first, inputs={"in": source.id}) for source in (old, new))
    assert sorted(os.listdir(other.work / "in")) == ["index", "step-5"]
    for record in (first, old):
        remove_tree(record.folder)
    assert files_in(same.work) == {"in/index": "own", "in/step-9/m": "old", "copied": "old"}
    assert sorted(workdirs.written(same)) == ["copied", "in/index"]


def test_each_job_of_a_sweep_resumes_the_one_with_its_values(jobs):
    sweep, (first, second, _) = jobs.sweep(({"a": "1"}, {}), ({"a": "2"}, {}), ({}, {"status": "Canceled"}))
    request = jobs.request(rerun_of=sweep, resume=True, members=[{"N": number} for number in "321"])
    assert [request["order"]["resumed"].get(job["id"]) for job in request["members"]] == [None, second.id, first.id]
    assert request["warnings"] == ["Starting from the beginning, with nothing to resume: 1 of 3 jobs."]
    assert files_in(jobs.staged(rerun_of=sweep, resume=True, env={"N": "2"}).work) == {"a": "2"}
    with pytest.raises(BadInput, match=f"No job of {sweep} with these values wrote a file"):
        jobs.request(rerun_of=sweep, resume=True, env={"N": "4"})


def test_it_is_refused_with_nothing_to_continue_or_no_room(jobs, monkeypatch):
    idle, first = jobs.ran({"__pycache__/a.pyc": ""}, {"train.py": "code"}), jobs.ran({"m": "w" * (1 << 20)})
    with pytest.raises(BadInput, match=f"{idle.id} wrote no file in its folder"):
        jobs.request(rerun_of=idle.id, resume=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(TpiError, match=rf"A copy of what {first.id} wrote needs 17\.0 MiB"):
        jobs.request(rerun_of=first.id, resume=True)


def test_the_first_cannot_be_deleted_until_it_has_been_copied(jobs, monkeypatch):
    monkeypatch.setattr(staging, "_DELETE_WAITS", 0)
    first = jobs.ran({"a": "1"})
    job = jobs.push(rerun_of=first.id, resume=True)
    with pytest.raises(TpiError, match=f"Job {job.id} resumes {first.id}, and has yet to copy"):
        staging.before_deleting([first.id])
    staging.main(job.id)
    staging.before_deleting([first.id])


@pytest.mark.parametrize("how", ["killed", "canceled"])
def test_a_copy_that_is_cut_off_never_looks_whole(jobs, monkeypatch, how):
    job, copy = jobs.push(rerun_of=jobs.ran({"a": "1", "b": "2"}).id, resume=True), copying.copy

    def copy_one(*arguments):
        copy(*arguments)
        monkeypatch.setattr(copying, "copy", copy)
        if how == "killed":
            raise KeyboardInterrupt
        reconcile.cancel(job, 0)

    monkeypatch.setattr(copying, "copy", copy_one)
    if how == "killed":
        with pytest.raises(KeyboardInterrupt):
            staging.main(job.id)
        assert not job.work.exists()
    staging.main(job.id)
    assert (files_in(job.work), jobs.released) == (({"a": "1", "b": "2"}, [job.id]) if how == "killed" else ({}, []))
    assert not list(job.folder.glob("*.partial"))
