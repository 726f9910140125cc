import subprocess

import pytest

from tpi.node.runner import memory


def score():
    return int(subprocess.check_output(["cat", "/proc/self/oom_score_adj"]))


@pytest.mark.parametrize(("limit_mb", "more"), [(150, 427), (1 << 20, 1), (10, 6401)])
def test_the_kernel_kills_a_jobs_processes_before_its_worker_and_hardly_before_anyone_elses(limit_mb, more):
    before = score()
    with memory.killed_before_the_worker(limit_mb):
        assert score() == min(1000, before + more)
    assert score() == before
