import json
from unittest.mock import Mock

import pytest

from tests.support.records import bucket, descriptor
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.job_status import without_record
from tpi.node.daemon import archive
from tpi.node.jobs import archive_status

CLUSTER, JOBS = descriptor(archive=bucket("u")), ("j-aaaaaaaaaaaa", "j-bbbbbbbbbbbb")
PUBLISH = archive._publish


@pytest.fixture(autouse=True)
def two_finished_jobs(tmp_path, monkeypatch):
    for name in ("KEYS", "ARCHIVED"):
        monkeypatch.setattr(layout, name, tmp_path)
    monkeypatch.setattr("time.sleep", lambda _: None)
    for name in ("Bucket", "_publish", "_save_job"):
        monkeypatch.setattr(archive, name, Mock())
    monkeypatch.setattr(archive, "_unsaved_jobs", lambda _: [(archive._Part("ada", job), 1) for job in JOBS])


def saved():
    return [archive_status.has(CLUSTER, "ada", job) for job in JOBS]


def test_a_job_that_cannot_be_saved_keeps_no_other_out():
    archive._save_job.side_effect = [TpiError("damaged"), None, TpiError("damaged"), TpiError("damaged")]
    with pytest.raises(TpiError, match=rf"^damaged \({JOBS[0]}\)$"):
        archive.save_all(CLUSTER)
    assert saved() == [False, True]


def test_no_job_counts_as_saved_until_the_index_lists_it():
    archive._publish.side_effect = TpiError("no bucket")
    with pytest.raises(TpiError, match="no bucket"):
        archive.save_all(CLUSTER)
    assert saved() == [False, False]
    archive._publish.side_effect = [TpiError("no bucket"), None]
    archive.save_all(CLUSTER)
    assert saved() == [True, True]


def test_an_index_that_cannot_be_renewed_is_an_error_with_no_job_due(monkeypatch):
    monkeypatch.setattr(archive, "_unsaved_jobs", lambda _: [])
    archive._publish.side_effect = TpiError("no bucket")
    archive.save_all(CLUSTER, always=False)
    with pytest.raises(TpiError, match=r"^no bucket$"):
        archive.save_all(CLUSTER)


def test_an_odd_summary_keeps_no_job_out_of_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SUMMARIES", tmp_path)
    monkeypatch.setattr(archive.maintenance, "usage_of_all", dict)
    monkeypatch.setattr(archive.unsaved_data, "users", list)
    odd = without_record(JOBS[0], "ada", "Completed") | {"title": 2024}
    (tmp_path / f"ada.{JOBS[0]}").write_text(json.dumps(odd))
    (tmp_path / f"ada.{JOBS[1]}").write_text("")
    PUBLISH(target := Mock(), CLUSTER)
    listed = json.load(target.put.call_args.args[1])["jobs"]
    assert [(job["id"], job["status"]) for job in listed] == [(JOBS[0], "Completed"), (JOBS[1], "Failed")]


def test_a_job_that_cannot_be_saved_stops_a_teardown_only_after_homes_are_saved(monkeypatch):
    home, summary = archive._Part("bob", "home"), {"labels": {}}
    archive._save_job.side_effect = TpiError("damaged")
    monkeypatch.setattr(archive, "_survey_all", lambda _: {home: summary})
    monkeypatch.setattr(archive, "_save_extra_files", save := Mock())
    monkeypatch.setattr(archive.unsaved_data, "is_archived", lambda *_: save.called)
    with pytest.raises(TpiError, match="damaged"):
        archive.save_everything(CLUSTER, [])
    save.assert_called_once_with(archive.Bucket(), home, summary)
    archive._publish.assert_called_with(archive.Bucket(), CLUSTER)
