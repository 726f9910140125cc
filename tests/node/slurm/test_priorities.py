"""A job's place in the queue."""

from tpi.node.slurm import Queued, priorities


def queued(state):
    return Queued("1", 0, "ada", state, "", "Resources", "j-1")


def test_places_in_the_queue():
    rows = [
        ("p1", 9, "Priority"),
        ("main", 7, "Priority"),
        ("p3-keep", 8, "Priority"),
        ("p6", 6, "Licenses"),
        ("p5", 5, "None"),
    ]
    queue = [Queued(name, 0, "ada", "PENDING", "", why, "j", 0, 0, name, rank) for name, rank, why in rows]
    assert priorities.places([*queue, queued("RUNNING")]) == {"p5": 1, "p3-keep": 2, "main": 3, "p1": 4}
