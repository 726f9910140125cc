import subprocess

import pytest

from tpi.deploys import plain_jobs
from tpi.formats import layout

PUSHED = layout.JOBS / "ada/j-0123456789ab"


def run_prolog(tmp_path, folder, *own):
    (conf := tmp_path / "slurm.conf").write_text("".join(f"{plain_jobs.NEXT_PROLOG}{path}\n" for path in own))
    variables = {"SLURM_CONF": conf, "SLURM_JOB_WORK_DIR": folder}
    done = subprocess.run(["/bin/sh", "-c", plain_jobs.prolog("echo").read()], env=variables, capture_output=True)
    return done.returncode, done.stdout.decode().split()


@pytest.mark.parametrize(
    ("folder", "is_plain"),
    [(PUSHED, False), (layout.JOBS, False), (PUSHED / "work", True), (PUSHED / "work/a", True), ("/home/ada", True)],
)
def test_the_prolog_checks_for_a_job_that_a_pushed_one_submits(tmp_path, folder, is_plain):
    assert run_prolog(tmp_path, folder) == (0, ["prolog"] * is_plain)


def test_a_stacks_prologs_run_in_slurms_order_until_one_fails(tmp_path):
    for name, status in {"10.sh": 0, "90.sh": 0, "B.sh": 0, "a.sh": 0, "bad": 3}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name}; exit {status}\n")
        (tmp_path / name).chmod(0o755)
    own = (tmp_path / name for name in ("*.sh", "bad", "a.sh"))
    assert run_prolog(tmp_path, PUSHED, *own) == (3, ["a.sh", "B.sh", "90.sh", "10.sh", "bad"])
