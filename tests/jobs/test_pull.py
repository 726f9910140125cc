"""A pull from a job's record in a folder: the client and the node's side, with no SSH between."""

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
from tpi.errors import TpiError
from tpi.files import hash_file, remove_tree, walk
from tpi.formats import job_status, job_verbs, layout
from tpi.jobs import pull, pull_folder, stream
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
    fetch = serving.converse(job_verbs.FETCH, outputs.fetch)
    answer_locally(monkeypatch, serving.table(serving.answer(job_verbs.OUTPUTS, listing), fetch))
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
