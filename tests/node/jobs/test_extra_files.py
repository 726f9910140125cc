"""What a teardown archives, what it leaves out, and what keeps a disk from it."""

import json
import os
import random
import subprocess
import tarfile

import pytest

from tests.support.client import write_files
from tests.support.records import bucket, descriptor
from tpi.files import make_parents, remove_tree, short_path
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.jobs import extra_files, pack, unsaved_data
from tpi.node.system import accounts

CLUSTER, JOB = descriptor(archive=bucket("u")), "j-aaaaaaaaaaaa"
SAVED = {
    f"jobs/ada/{JOB}/job.json": '{"format": 1, "spec": {}}',
    f"jobs/ada/{JOB}/manifest.jsonl": "",
    f"archived/ada/{JOB}.json": '{"archive": "u", "error": null}',
}
TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


@pytest.fixture
def state(tmp_path, monkeypatch):
    for name, folder in {"JOBS": "jobs", "HOMES": "home", "ARCHIVED": "archived", "LEDGER": "ledger"}.items():
        monkeypatch.setattr(layout, name, tmp_path / folder)
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [])
    for folder in ("home/ada", f"jobs/ada/{JOB}/work"):
        (tmp_path / folder).mkdir(parents=True)
    yield write_files(tmp_path, SAVED)
    remove_tree(tmp_path)


@pytest.fixture(params=[extra_files.HOME, JOB])
def part(request):
    return request.param


@pytest.fixture
def folder(state, part):
    return state / ("home/ada" if part == extra_files.HOME else f"jobs/ada/{JOB}/work")


@pytest.fixture
def packed(state, part, capfdbinary):
    """Packs the folder. Gives the tar file and its index."""

    def run():
        pack.pack_rest("ada", part, str(os.open(state / "index", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)))
        (state / "tar").write_bytes(capfdbinary.readouterr().out)
        return state / "tar", json.loads((state / "index").read_text())

    return run


def find(part):
    return extra_files.find("ada", part, unlock=True)


def test_only_caches_environments_and_credentials_are_left_out(folder, part):
    kept = [
        *(".git/HEAD", ".local/share/results.db", ".ssh/config", ".aws/config", ".env.example", "data/.cache/x"),
        *("cache/x", "venv/notes", "false/CACHEDIR.TAG", "keys/.env/not-a-file"),
        *("project/pyvenv.cfg", "project/model.pt", "project/lib/own.py", "project/bin/run"),
    ]
    gone = {
        ".cache/pip/x": (".cache", "cache"),
        ".conda/environments.txt": (".conda/environments.txt", "cache"),
        ".local/share/uv/python/.lock": (".local/share/uv/python", "environment"),
        "src/__pycache__/a.pyc": ("src/__pycache__", "cache"),
        ".venv/pyvenv.cfg": (".venv", "environment"),
        ".venv/bin/python": (".venv", "environment"),
        "envs/a/conda-meta/history": ("envs/a", "environment"),
        "project/lib/python3.11/site-packages/x": ("project/lib/python3.11/site-packages", "environment"),
        **{name: (name, "credential") for name in (".ssh/work", ".aws/credentials", ".netrc", "project/.env")},
    }
    write_files(folder, dict.fromkeys([*kept, *gone], "x") | {"target/CACHEDIR.TAG": TAG, "project/CACHEDIR.TAG": TAG})
    found = find(part)
    assert found.files().keys() == {*kept, "project/CACHEDIR.TAG"}
    assert found.left_out == dict(gone.values()) | {"target": "cache"}


def test_a_home_as_it_was_made_holds_nothing_and_an_edit_of_it_does(state):
    write_files(state / "home/ada", accounts.first_files() | {".ssh/id_tpi": "x", ".ssh/id_tpi.pub": "x"})
    assert (find(extra_files.HOME).files(), find(extra_files.HOME).left_out) == ({}, {})
    write_files(state, {"home/ada/.bashrc": "alias x=y", f"jobs/ada/{JOB}/up/a": "1", "jobs/ada/further.json": "22"})
    assert find(extra_files.HOME).files() == {".bashrc": 9, f"tpi-jobs/{JOB}/up/a": 1, "tpi-jobs/further.json": 2}


def test_any_tree_comes_back_from_its_tar_file(state, folder, part, packed):
    rng = random.Random(1)
    names = ["a", ".b", "c d", "new\nline", "-x", os.fsdecode(b"\xff\xfe"), "é" * 100]
    for number in range(200):
        path = "/".join([*rng.choices(names, k=rng.randrange(4)), f"{rng.choice(names)}{number}"])
        write_files(folder, {path: rng.randbytes(rng.choice([0, 1, 511, 512, 513, 5000]))})
        kind, other = rng.randrange(10), folder / f"{path}+"
        if kind == 0:
            other.symlink_to(rng.choice(["/etc", "missing", "."]))
        elif kind == 1:
            other.hardlink_to(folder / path)
    os.mkfifo(folder / "pipe")
    tar, index = packed()
    (folder / "pipe").unlink()
    (state / "back").mkdir()
    subprocess.run(["tar", "-xf", tar, "-C", state / "back"], check=True)
    subprocess.run(["diff", "--recursive", "--no-dereference", folder, state / "back"], check=True)
    assert index["summary"] == find(part).summary()
    for entry in (entry for entry in index["entries"] if "link" not in entry):
        assert tar.read_bytes()[entry["from"] :][: entry["size"]] == (folder / entry["path"]).read_bytes()


def test_folders_deeper_than_any_path_are_packed(folder, packed):
    make_parents(folder, name := "deep/" * 1200 + "file", set())
    with short_path(f"{folder}/{name}") as short, open(short, "w") as file:
        file.write("bottom")
    with tarfile.open(packed()[0]) as tar:
        assert tar.extractfile(f"./{name}").read() == b"bottom"


def test_a_change_after_packing_shows_in_the_fingerprint(folder, part, packed):
    write_files(folder, {"a": "1"})
    before = packed()[1]["summary"]["fingerprint"]
    os.utime(write_files(folder, {"a": "2"}) / "a", (1, 1))
    assert find(part).summary()["fingerprint"] != before


def test_a_saved_output_is_no_part_of_the_rest_until_it_is_edited(state):
    record = write_files(state / f"jobs/ada/{JOB}", {"work/out": "1", "outputs/out": "1", "work/other": "1"})
    digest = "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"
    entry = {"path": "out", "size": 1, "sha256": digest, "executable": False}
    write_files(record, {"outputs.json": json.dumps({"format": 1, "entries": [entry], "unmatched": []})})
    assert find(JOB).files().keys() == {"other"}
    write_files(record, {"work/out": "2"})
    assert find(JOB).files().keys() == {"other", "out"}


def test_outputs_that_never_reached_the_working_folder_are_part_of_the_rest(state):
    write_files(state / f"jobs/ada/{JOB}", {"attempts/2/workers/1/kept/out/model": "1", "project.tar": "x"})
    assert (find(JOB).files(), find(extra_files.HOME).files()) == ({"attempt-2-node-1/out/model": 1}, {})


@pytest.mark.parametrize("part", [JOB])
def test_a_link_by_the_working_folders_path_is_pulled_as_a_relative_one(folder, packed):
    (write_files(folder, {"a/step-9": "1", "b/x": "1"}) / "b/last").symlink_to(folder / "a/step-9")
    assert {"path": "b/last", "link": "../a/step-9"} in packed()[1]["entries"]


def test_what_is_in_no_home_or_job_is_found(state, monkeypatch):
    monkeypatch.setattr(layout, "STATE", state)
    write_files(state, {"datasets/x": "", "home/shared/x": "", "home/.new-1/x": "", "lost+found/x": "", "keys/x": ""})
    assert unsaved_data.strays() == [str(state / name) for name in ("archived", "datasets", "home/shared")]


def test_a_folder_that_cannot_be_told_from_what_was_pushed_keeps_the_disk(state):
    write_files(state / f"jobs/ada/{JOB}", {"manifest.jsonl": "damaged\n", "work/model": "x"})
    assert find(JOB).unreadable == ["its record"]


def test_a_damaged_record_does_not_hide_the_others(state, capsys):
    write_files(state, {f"jobs/ada/{JOB}/attempts/1/state.json": '{"status": "Completed"}'})
    pack.finished(str(state / "jobs/ada"), JOB)
    assert capsys.readouterr().out.startswith(JOB)
