import pytest

from tests.support.client import write_files
from tests.support.records import bucket, descriptor
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.daemon import shutdown

CLUSTER, JOB = descriptor(archive=bucket("u")), "j-aaaaaaaaaaaa"


@pytest.fixture
def state(tmp_path, monkeypatch):
    """Ada has one job, which the archive has."""
    for name in ("JOBS", "ARCHIVED"):
        monkeypatch.setattr(layout, name, tmp_path / name.lower())
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [])
    note = '{"archive": "u", "error": null}'
    return write_files(tmp_path, {f"jobs/ada/{JOB}/job.json": "{}", f"archived/ada/{JOB}.json": note})


@pytest.mark.parametrize(
    ("files", "kept"),
    [
        ({}, None),
        ({"jobs/bob/j-bbbbbbbbbbbb/job.json": ""}, "it had jobs that could not start: j-bbbbbbbbbbbb"),
        (
            {f"archived/ada/{JOB}.json": '{"archive": "another", "error": null}'},
            f"it had jobs that could not start: {JOB}",
        ),
    ],
)
def test_a_job_that_the_archive_lacks_keeps_the_disk(state, files, kept):
    write_files(state, files)
    assert shutdown._describe_unfinished(CLUSTER) == kept
