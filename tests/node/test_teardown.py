"""What keeps a disk from a teardown."""

import pytest

from tests.support.client import write_files
from tpi.node import layout, pack, slurm
from tpi.node.steward import login

CLUSTER, JOB = {"archive": {"uuid": "u"}}, "j-aaaaaaaaaaaa"
SAVED = {f"jobs/ada/{JOB}/job.json": "", f"archived/ada/{JOB}.json": '{"archive": "u", "error": null}'}


@pytest.fixture
def state(tmp_path, monkeypatch):
    for name, folder in {"JOBS": "jobs", "HOMES": "home", "ARCHIVED": "archived", "LEDGER": "ledger"}.items():
        monkeypatch.setattr(layout, name, tmp_path / folder)
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [])
    return write_files(tmp_path, SAVED | {"home/bob/.bashrc": "x", "home/bob/.cache/pip/x": "x", "home/ada/notes": "x"})


@pytest.mark.parametrize(
    ("files", "kept"),
    [
        ({}, None),
        ({"home/bob/.local/lib/x": "x"}, "bob had files in their home"),
        ({"home/bob/weights": "x"}, "bob had files in their home"),
        ({"jobs/bob/j-bbbbbbbbbbbb/job.json": ""}, "it had jobs that could not start: j-bbbbbbbbbbbb"),
        ({f"archived/ada/{JOB}.json": '{"archive": "another"}'}, f"it had jobs that could not start: {JOB}"),
    ],
)
def test_only_what_the_archive_has_may_go(state, files, kept):
    write_files(state, files)
    assert login._in_the_way(CLUSTER, {"ada"}) == kept


def test_a_damaged_record_does_not_hide_the_others(state, capsys):
    write_files(state, {f"jobs/ada/{JOB}/attempts/1/state.json": '{"status": "Completed"}'})
    pack.finished(str(state / "jobs/ada"), JOB)
    assert capsys.readouterr().out.startswith(JOB)
