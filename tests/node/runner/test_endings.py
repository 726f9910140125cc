import pytest

from tpi.node.runner import endings


@pytest.mark.parametrize(
    ("details", "nodes", "status", "reason"),
    [
        ({"command": 0, "exit_code": 3}, 1, "Error", "`train` exited with code 3"),
        (
            {"command_text": "bash", "exit_code": 137},
            1,
            "Error",
            "`bash` exited with code 137 (killed: out of memory?)",
        ),
        ({"text": "why", "who": "rank 2"}, 1, "Error", "rank 2 failed first: why"),
        ({"text": "why", "who": "rank 2"}, 2, "Error", "rank 2 on worker 0 (a) failed first: why"),
        ({"text": "why", "cause": "upload"}, 2, "Failed", "worker 0 (a) failed first: why"),
    ],
)
def test_a_workers_failure_says_what_failed_and_where(details, nodes, status, reason):
    failure = {"rank": 0, "event": "failed", "cause": "command", "text": ""} | details
    ending = endings.failed_worker(failure, {"commands": ["train"]}, ["a", "b"][:nodes])
    assert (ending["status"], ending["reason"], ending["failed_worker"]) == (status, reason, 0)
