from tpi.node.limits import associations, sacctmgr, settling
from tpi.node.limits.sacctmgr import Tables
from tpi.node.limits.settling import Job
from tpi.node.limits.time_cuts import TimeCuts

LIMITS = {"gpus": 1, "priority": 2, "time": 3600}
SCHEDULING = {
    "limits": {"bob": LIMITS},
    "teams": {"vision": {"members": ["bob"], "shares": 3, "gpus": 2}},
    "default_teams": {"bob": "vision"},
}


def wanted(users=("ada", "bob"), scheduling=SCHEDULING):
    return associations.wanted({"cluster": "c", "users": list(users), "scheduling": scheduling, "most_jobs": 100})


def commands(want, found):
    return sacctmgr.merged((change.command, change.name) for change in associations.changes("c", want, found))


def test_a_database_that_matches_gets_no_command():
    assert commands(wanted(), wanted()) == []


def test_users_who_are_alike_are_added_together():
    lines = commands(wanted([f"u{number}" for number in range(300)], {}), wanted([], {}))
    assert len(lines) == 3
    assert all(line.startswith("add user name=u") and len(line) < 4000 for line in lines)


def test_what_was_set_by_hand_is_cleared():
    found = wanted()
    found.qos["user-bob"] |= {"MaxTRESPerUser": "cpu=9,gres/gpu=4", "GrpJobs": "3"}
    assert commands(wanted(), found) == [
        "modify qos where name=user-bob set GrpJobs=-1 MaxTRESPerUser=cpu=-1,gres/gpu=1"
    ]


def test_a_leaver_is_closed_out_at_once_and_deleted_after_their_last_job():
    want, found = wanted(["ada"], {}), wanted()
    (line,) = commands(want, found)
    assert line.endswith("set GrpSubmitJobs=0")
    found.associations["vision", "bob", ""] |= associations.CLOSED
    assert commands(want, found) == []

    def tidying(*jobs):
        return sacctmgr.merged(settling.tidying("c", want, found, list(jobs)))

    assert tidying(Job("1", "bob", "COMPLETING", "vision", "user-bob", "p1", "5:00")) == []
    assert tidying() == ["delete user where name=bob cluster=c"]
    del found.associations["vision", "bob", ""]
    assert tidying() == ["delete account where name=vision", "delete qos where name=user-bob"]


def test_a_name_that_an_admin_made_up_never_becomes_a_command():
    found = Tables(wanted().qos, wanted().associations | {("root", "x set AdminLevel=Admin", ""): {}}, wanted().users)
    assert commands(wanted(), found) == []


def test_waiting_jobs_are_fitted_to_a_change():
    def corrections(account, qos, partitions, time_limit):
        job = Job("1", "bob", "PENDING", account, qos, partitions, time_limit)
        return settling.corrections(job, wanted(), LIMITS, {"p5": ["user-bob"], "main": ["user-bob"]}, TimeCuts(()))

    assert corrections("vision", "user-bob", "p5,p1", "1:00:00") == []
    assert corrections("speech", "user-bob", "p5", "2:00:00") == ["Account=vision", "Partition=p2", "TimeLimit=60"]
    before_the_database = corrections("(null)", "(null)", "main", "1:15:00")
    assert before_the_database == ["Account=vision", "QOS=user-bob", "Partition=p2-keep", "TimeLimit=60"]
    assert corrections("vision", "normal", "p1", "2-00:00:00") == ["QOS=user-bob", "TimeLimit=60"]
    assert corrections("vision", "user-bob", "p2-keep", "1:00:00") == []  # One round is enough.
