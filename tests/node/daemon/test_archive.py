from unittest.mock import Mock

import pytest

from tests.support.records import bucket, descriptor
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.node.daemon import archive
from tpi.node.jobs import archive_status

CLUSTER, JOBS = descriptor(archive=bucket("u")), ("j-aaaaaaaaaaaa", "j-bbbbbbbbbbbb")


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
