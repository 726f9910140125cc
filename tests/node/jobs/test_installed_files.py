import json

import pytest

from tests.support.client import write_files
from tests.support.records import begin, new_record, served
from tpi.formats import layout
from tpi.node.jobs import output_matching, outputs
from tpi.node.jobs.workdirs import WorkingFolder

IN_VENV, IN_CONDA = ".venv/lib/python3.11/site-packages/six/top.txt", "envs/gpu/share/doc/a.txt"
RESULTS = [".venv/scores.txt", "lib/scores.txt", "scores.txt"]
FILES = dict.fromkeys([IN_VENV, IN_CONDA, ".venv/pyvenv.cfg", "envs/gpu/conda-meta/a.json", *RESULTS], "x")


@pytest.fixture(autouse=True)
def uploads(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")


@pytest.mark.parametrize(
    ("wanted", "files", "left_out"),
    [
        (["*.txt", "*.json"], RESULTS, [".venv", "envs/gpu"]),
        (["**"], RESULTS, [".venv", "envs/gpu"]),
        (["*.*"], RESULTS, [".venv", "envs/gpu"]),
        (["lib/"], ["lib/scores.txt"], [".venv"]),
        (["scores.txt"], RESULTS, []),
        (["*.txt", "!.venv", "!envs/gpu/"], RESULTS, []),
        ([".venv"], [IN_VENV, ".venv/pyvenv.cfg", ".venv/scores.txt"], []),
        (["envs/", "!*.json"], [IN_CONDA], []),
        (["envs/**", "!*.json"], [IN_CONDA], []),
        (["/envs/*"], ["envs/gpu/conda-meta/a.json", IN_CONDA], []),
        (["envs/**/*.txt"], [], ["envs/gpu"]),
        (["**/*"], RESULTS, [".venv", "envs/gpu"]),
        (["envs/gpu/conda-meta/", "*.txt"], [*RESULTS, "envs/gpu/conda-meta/a.json"], [".venv"]),
        (["**/.venv/**/top.txt"], [IN_VENV], []),
    ],
)
def test_only_a_pattern_that_names_an_environment_saves_its_files(tmp_path, wanted, files, left_out):
    found = output_matching.find(write_files(tmp_path, FILES), wanted)
    assert (list(found.files), sorted(found.left_out), found.folders) == (sorted(files), left_out, set())


def test_a_pattern_that_matches_only_there_has_matched_nothing(tmp_path):
    assert output_matching.find(write_files(tmp_path, FILES), ["*.txt", "*.json"]).unmatched == ["*.json"]


@pytest.mark.parametrize("project", ["", "app/"])
def test_a_project_that_is_its_own_environment_keeps_its_results(tmp_path, project):
    names = ["main.py", "pyvenv.cfg", "lib/python3.11/site-packages/a.txt", "lib/a.txt", "share/b.txt"]
    found = output_matching.find(write_files(tmp_path, {project + name: "" for name in names}), ["*.txt"])
    assert list(found.files) == [f"{project}lib/a.txt", f"{project}share/b.txt"]


def test_all_that_a_job_wrote_has_an_environment_only_by_its_path(tmp_path, monkeypatch):
    record = new_record(tmp_path, {})
    write_files(record.work, FILES)
    assert sorted(served(record, monkeypatch, everything=True)) == RESULTS
    assert not served(record, monkeypatch, ["envs"], everything=True)
    assert list(served(record, monkeypatch, [".venv/lib"])) == [IN_VENV]
    assert "Left out .venv: it is a virtual environment" in "".join(
        outputs.listing(record, [], everything=True)["warnings"]
    )
    assert outputs.summary_of_written(record)["files"] == len(RESULTS)


def test_what_was_pushed_for_git_is_not_pulled_back(tmp_path, monkeypatch):
    record = new_record(tmp_path, {"head": "h", "index": "i", ".git_archival.txt": "a"}, ["**"], workers=0)
    entries = record.manifest.read_text().replace('["head"', '[".git/HEAD"').replace('["index"', '[".git/index"')
    record.manifest.write_text(f"{json.dumps(['.git', 'd'])}\n{entries}")
    WorkingFolder(record, 0).check_out()
    write_files(record.work, {".git/index": "refreshed", "result": "r"})
    outputs.save(begin(record), ["**"])
    assert served(record, monkeypatch, everything=True) == {"result": "r"}
    assert list(output_matching.gather(record, [".git/"]).files) == [".git/HEAD", ".git/index"]
