"""The jobs of all clusters."""

from tpi.dashboard import board
from tpi.dashboard.feeds import Feed
from tpi.formats.job_status import without_record
from tpi.jobs import overview


def test_a_clusters_archive_counts_only_while_the_cluster_does_not_answer():
    running, completed, old = (
        without_record(job, "ada", status) for job, status in [("a", "Running"), ("a", "Completed"), ("b", "Completed")]
    )
    shown, feed = board.Board(), Feed(list)
    shown._archived.value = board._Archived({"uuid": [completed, old]}, ["Unreadable."])
    shown._lists["uuid"], feed.value = feed, [running]
    assert shown.jobs() == [running]

    feed.error, feed.message = overview.Stopped(), "Stopped."
    assert shown.jobs() == [completed, old]
    assert shown.problems() == [("Stopped.", True), ("Unreadable.", False)]
