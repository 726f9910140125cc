"""The wrappers of launchers, around a program that prints its arguments. tests/e2e/ has the real ones."""

import os

import pytest

from tests.support.processes import run
from tpi.node.runner import launcher_wrappers
from tpi.node.runner.frameworks import Place


@pytest.fixture
def bash(tmp_path):
    (real := tmp_path / "real programs").mkdir()
    for name in ("accelerate", "deepspeed"):
        (real / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (real / name).chmod(0o755)
    wrap = launcher_wrappers.install(tmp_path / "it's wrappers", Place(1, ["a", "b"], 1234), 2, [2, 3])
    variables = {"PATH": f"{real}:{os.defpath}", "REAL": str(real), "HOME": str(tmp_path)}
    return lambda command: run("bash", "-c", wrap + command, env=variables).out.splitlines()


@pytest.mark.parametrize("before", ["", "timeout 60", 'PATH="$REAL:$PATH";'])
def test_accelerate_learns_of_all_nodes_and_the_jobs_own_flags_come_last(bash, before):
    words = bash(f"{before} accelerate launch --main_process_port=1 train.py 'a b'")
    assert words[:5] == ["launch", "--multi_gpu", "--num_processes=4", "--num_machines=2", "--machine_rank=1"]
    assert words[-3:] == ["--main_process_port=1", "train.py", "a b"]


def test_a_mode_that_the_job_chose_stays_and_other_commands_are_untouched(bash, tmp_path):
    assert "--multi_gpu" not in bash("accelerate launch --use_fsdp train.py")
    assert bash("accelerate env") == ["env"]
    assert bash(launcher_wrappers.remove(tmp_path / "it's wrappers") + "accelerate launch x") == ["launch", "x"]


def test_deepspeed_takes_the_gpus_that_the_job_has(bash):
    assert {"--no_ssh", "--node_rank=1", "--include=a:2,3@b:2,3"} <= set(bash("deepspeed train.py"))
