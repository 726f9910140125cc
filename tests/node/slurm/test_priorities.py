"""A job's place in the queue."""

from tpi.node.slurm import Queued, priorities


def queued(state):
    return Queued("1", 0, "ada", state, "", "Resources", "j-1")


def test_places_in_the_queue():
    rows = [
        ("p1", 9, "Priority"),
        ("main", 7, "Priority"),
        ("p3-keep", 8, "Priority"),
        ("p6", 6, "QOSMaxGRESPerUser"),
        ("p5", 5, "None"),
    ]
    queue = [Queued(name, 0, "ada", "PENDING", "", why, "j", 0, 0, name, rank) for name, rank, why in rows]
    assert priorities.places([*queue, queued("RUNNING")]) == {"p5": 1, "p3-keep": 2, "main": 3, "p1": 4}


def waiting(number, user, precedence, partition="p3", account="root"):
    return Queued(str(number), 0, user, "PENDING", "", "Priority", "j", 100, 0, partition, precedence, account)


def test_jobs_of_one_second_and_one_rank_go_in_the_order_of_their_ids():
    assert priorities.places([waiting(10, "ada", 5), waiting(9, "ada", 5)]) == {"9": 1, "10": 2}


def test_only_a_later_job_of_someone_else_at_the_same_priority_overtakes_for_fair_share():
    lighter = waiting(3, "bob", 9)
    others = [waiting(4, "cyd", 9, "p4"), waiting(5, "cyd", priorities.FRONT), waiting(6, "ada", 7)]
    queue = [waiting(1, "dan", 6), waiting(2, "ada", 5), lighter, *others]
    assert priorities.overtakers(queue) == {"1": [lighter, others[2]], "2": [lighter]}


def test_slurm_is_asked_for_no_more_time_than_the_owner_may_have():
    asked = [priorities.time_options(*pair)[0] for pair in ((600, None), (600, 3600), (3000, 3600), (None, 3600))]
    assert asked == ["--time=25", "--time=25", "--time=60", "--time=60"]
