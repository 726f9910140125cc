"""A pull from a job's record in a folder: the client and the node's side, with no SSH between."""

import csv
import errno
import io
import os
import sys
import tarfile
import time
from types import SimpleNamespace

import pytest

from tests.support.client import write_files
from tests.support.records import PUSHED_AT, answer_locally, begin, dig, new_record
from tpi.errors import TpiError, Unreachable
from tpi.files import hash_file, remove_tree, walk
from tpi.formats import job_status, job_verbs, layout
from tpi.jobs import fetch, pull, pull_batch, pull_folder, stream
from tpi.jobs.progress import Collector
from tpi.node.jobs import outputs
from tpi.node.rpc import serving

JOB = job_status.without_record("j-000000000000", "ada", "Completed")


@pytest.fixture
def record(tmp_path, monkeypatch):
    def listing(request):
        return {"job": JOB} | outputs.listing(made, request["paths"], everything=request["all"])

    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    made, route = (
        new_record(tmp_path, {"train.py": "pushed"}, ["out/"]),
        SimpleNamespace(cluster=SimpleNamespace(id="c")),
    )
    monkeypatch.setattr(outputs.sweeps, "members", lambda _: [made])
    sending = serving.converse(job_verbs.FETCH, outputs.fetch)
    answer_locally(monkeypatch, serving.table(serving.answer(job_verbs.OUTPUTS, listing), sending))
    for module in (pull, stream):
        monkeypatch.setattr(module, "on_cluster_of", lambda _, action: action(route))
    yield made
    remove_tree(tmp_path)  # pytest cannot remove deep folders.


@pytest.fixture
def here(tmp_path):
    return tmp_path / "here"


def contents(folder):
    return {path: (folder / path).read_text() for path, entry in walk(folder) if entry.is_file()}


def test_a_path_longer_than_the_system_takes_lands_and_is_recognised(record, here):
    (record.work / "out").mkdir()
    deepest = "out/" + dig(record.work / "out", 30, "long" * 50)
    assert pull.pull(record.id, to=here)["files"] == [deepest]
    assert hash_file(here / deepest)[0] == 4
    assert pull.pull(record.id, to=here)["unchanged"] == 1


def test_the_work_of_a_pull_grows_with_its_files_and_not_with_their_depth(record, here):
    def calls(levels):
        (out := record.work / f"out/{levels}").mkdir(parents=True)
        dig(out, levels, every_level=True)
        made = []
        sys.setprofile(lambda *_: made.append(None))
        try:
            assert len(pull.pull(record.id, to=here / str(levels))["files"]) == levels
        finally:
            sys.setprofile(None)
        remove_tree(out)
        return len(made)

    assert calls(300) < 12 * calls(30)


def test_files_and_folders_keep_the_order_in_which_the_job_wrote_them(record, here):
    for step in (9, 10):
        write_files(record.work, {f"out/step-{step}/shards/0": "w"})
        os.utime(record.work / f"out/step-{step}/shards/0", ns=(0, PUSHED_AT + step))
    outputs.save(begin(record), ["out/"])
    pull.pull(record.id, to=here)
    found = {path: entry.stat().st_mtime_ns - PUSHED_AT for path, entry in walk(here / "out")}
    assert found == {f"step-{step}{part}": step for step in (9, 10) for part in ("", "/shards", "/shards/0")}

    write_files(here, {"out/step-9/shards/0": "of another job"})
    (here / "out/step-10/shards/0").unlink()
    before = time.time_ns()
    pull.pull(record.id, to=here, force=True)
    assert (
        before < (here / "out/step-9/shards/0").stat().st_mtime_ns < (here / "out/step-10/shards/0").stat().st_mtime_ns
    )


@pytest.mark.parametrize("is_saved", [False, True])
def test_empty_folders_are_outputs_too(record, here, is_saved):
    write_files(record.work, {"out/model/weights": "w"})
    for name in ("out/model/assets", "out/refs/heads", "other"):
        (record.work / name).mkdir(parents=True)
    if is_saved:
        outputs.save(begin(record), ["out/"])
    pull.pull(record.id, to=here)
    assert {path for path, _ in walk(here)} == {path for path, _ in walk(record.work) if path.startswith("out")}
    with tarfile.open(fileobj=io.BytesIO(b"".join(stream.Files(record.id, "outputs").tar("x")))) as whole:
        assert [each.name for each in whole if each.isdir()] == ["x/out/model/assets", "x/out/refs/heads"]


def test_a_name_that_this_machine_cannot_hold_costs_no_other(record, here, monkeypatch):
    def replace(source, name, **options):
        if not name.isprintable():  # As on macOS.
            raise OSError(errno.EILSEQ, "Illegal byte sequence")
        os.rename(source, name, **options)

    write_files(record.work, {"A": "A", "a": "a", os.fsdecode(b"\xff"): "", ".tpi-partial/x": "", "z": "z"})
    (record.work / "last").symlink_to("z")
    monkeypatch.setattr(pull_folder, "ignores_case", lambda _: True)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(TpiError, match=r"all but .*: a \(.* from A\), \.tpi-partial/x .*, \\udcff \(Illegal"):
        pull.pull(record.id, to=here, everything=True)
    assert contents(here) == {"A": "A", "z": "z", "last": "z"}


def test_a_cluster_that_serves_only_outputs_does_not_pass_them_off_as_all(record, here, monkeypatch):
    write_files(record.work, {"out/a": "a", "b": "b"})
    listing = outputs.listing(record, [])
    earlier = {"job": JOB} | {key: listing[key] for key in ("area", "entries", "unmatched", "missing")}
    monkeypatch.setattr(pull.session, "ask", lambda *_, **__: earlier)
    with pytest.raises(TpiError, match="earlier tpi"):
        pull.pull(record.id, to=here, everything=True)
    assert pull.pull(record.id, to=here)["files"] == ["out/a"]


MANY = {f"out/{number // 40}/{number}": f"file {number}" for number in range(200)}


@pytest.mark.parametrize("has_folder", [False, True])
def test_small_files_are_on_the_disk_before_any_has_its_name_and_cost_one_flush(record, here, monkeypatch, has_folder):
    def sync_file_system(_):
        flushes.append(sorted(path for path in contents(here) if not path.startswith(".tpi-partial")))
        return True

    write_files(record.work, MANY | {"out/0/run": "#!/bin/sh"})
    (record.work / "out/0/run").chmod(0o755)
    mine, flushes = {"out/0/mine": "kept"} if has_folder else {}, []
    write_files(here, mine)
    monkeypatch.setattr(pull_batch, "LAND_EVERY", 600)
    monkeypatch.setattr(pull_batch, "_sync_file_system", sync_file_system)
    assert len(pull.pull(record.id, to=here)["files"]) == 201
    assert flushes == [list(mine)]
    assert contents(here) == MANY | mine | {"out/0/run": "#!/bin/sh"}
    assert [path for path in contents(here) if os.access(here / path, os.X_OK)] == ["out/0/run"]
    assert os.listdir(here) == ["out"]


def test_where_a_file_system_cannot_be_synced_whole_each_file_is(record, here, monkeypatch):
    write_files(record.work, MANY)
    monkeypatch.setattr(pull_batch, "_sync_file_system", lambda _: False)
    monkeypatch.setattr(pull_batch, "sync", (synced := []).append)
    pull.pull(record.id, to=here)
    assert len(set(synced)) == len(MANY)


def interfere(monkeypatch, at, action):
    """Do this as the small file of this number is about to arrive."""
    whole_file, numbers = fetch.whole_file, iter(range(10**6))

    def arriving(stream):
        if next(numbers) == at:
            action()
        return whole_file(stream)

    monkeypatch.setattr(fetch, "whole_file", arriving)


@pytest.mark.parametrize("error", [KeyboardInterrupt, Unreachable])
def test_the_small_files_that_had_arrived_are_not_fetched_again(record, here, monkeypatch, error):
    def fail():
        raise error

    write_files(record.work, MANY)
    interfere(monkeypatch, 90, fail)
    if error is Unreachable:  # It reconnects.
        assert len(pull.pull(record.id, to=here)["files"]) == 200
    else:
        with pytest.raises(error):
            pull.pull(record.id, to=here)
        assert pull.pull(record.id, to=here)["unchanged"] == 90
    assert contents(here) == MANY


def test_what_a_killed_pull_left_unnamed_is_removed(record, here):
    write_files(record.work, {"out/a": "a"})
    write_files(here, {".tpi-partial/whole-0/a": "cut sh", ".tpi-partial/whole-7/b": ""})
    pull.pull(record.id, to=here)
    assert (contents(here), os.listdir(here)) == ({"out/a": "a"}, ["out"])


def test_a_file_that_appears_in_a_new_folder_meanwhile_is_not_overwritten(record, here, monkeypatch):
    write_files(record.work, MANY)
    interfere(monkeypatch, 5, lambda: write_files(here, {"out/0/0": "mine"}))
    with pytest.raises(TpiError, match="out/0/0 appeared during the pull"):
        pull.pull(record.id, to=here)
    assert contents(here) == {"out/0/0": "mine"}


def test_a_symlink_that_appears_meanwhile_is_not_written_through(record, here, monkeypatch, tmp_path):
    write_files(record.work, MANY)
    (outside := tmp_path / "outside").mkdir()
    interfere(monkeypatch, 5, lambda: (here / "out").symlink_to(outside))
    with pytest.raises(TpiError, match="leads out of"):
        pull.pull(record.id, to=here, force=True)
    assert os.listdir(outside) == []


def test_a_file_that_a_full_disk_cut_short_never_lands_with_its_folder(record, here, monkeypatch):
    def full(file, _):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_files(record.work, {"out/a": "a", "out/b": "b"})
    interfere(monkeypatch, 1, lambda: monkeypatch.setattr(pull_batch, "set_time", full))
    with pytest.raises(TpiError, match="No space left"):
        pull.pull(record.id, to=here)
    assert contents(here) == {"out/a": "a"}


def test_a_small_file_that_does_not_match_its_checksum_is_not_handed_over(record, here):
    write_files(record.work, {"out/bad": "1", "out/good": "2"})
    outputs.save(begin(record), ["out/"])
    (record.outputs / "out/bad").chmod(0o644)
    (record.outputs / "out/bad").write_text("9")
    with pytest.raises(TpiError, match="do not match their checksums: out/bad"):
        pull.pull(record.id, to=here)
    assert contents(here) == {"out/good": "2"}


def test_a_new_folder_inherits_from_the_users_folder_that_it_is_in(record, here):
    write_files(record.work, {"out/new/a": "a"})
    (here / "out").mkdir(parents=True)
    (here / "out").chmod(0o2775)
    pull.pull(record.id, to=here)
    assert (here / "out/new").stat().st_mode & 0o2000


def test_a_sweeps_index_has_each_folders_values_as_text_and_overwrites_nothing(record, here, monkeypatch):
    sweep, typed = "s-000000000000", ['=HYPERLINK("x")', "-0.5", "a,b\nc", " @x", "-1+1", "é"]
    jobs = [
        JOB | {"id": f"j-00000000000{number}", "started": "then", "sweep": {"id": sweep, "values": {"A": value}}}
        for number, value in enumerate(typed)
    ]
    monkeypatch.setattr(pull, "info", lambda _: JOB | {"id": sweep, "jobs": jobs})
    write_files(record.work, {"out/a": "a"})
    index = here / f"{sweep}.csv"
    for _ in range(2):
        pulled = pull.pull(sweep, to=here, reporter=(reporter := Collector()))
        assert (pulled["index"], reporter.warnings) == (str(index), [])
    assert [each["values"]["A"] for each in pulled["jobs"]] == typed
    with index.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["A"] for row in rows] == ['\'=HYPERLINK("x")', "-0.5", "a,b\nc", "' @x", "'-1+1", "é"]
    assert all((here / row["folder"] / "out/a").exists() for row in rows)

    index.write_text("my notes")
    assert pull.pull(sweep, to=here, force=True, reporter=reporter)["index"] is None
    assert index.read_text() == "my notes"
    assert "was kept" in reporter.warnings[0]
