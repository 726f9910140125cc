import os
import stat

import pytest

from tpi.node import slurm
from tpi.node.confinement import cgroup_conf


@pytest.mark.parametrize(("indexes", "waits"), [("0-1", False), ("2-3", True)])
def test_a_worker_asks_only_about_the_jobs_that_have_steps_on_it(tmp_path, monkeypatch, indexes, waits):
    for name in ("a-0_11.0", "a-0_12.4294967291", "a-0_12.0.1"):
        os.mknod(tmp_path / name, stat.S_IFSOCK)
    asked = []

    def scontrol(*command, timeout):
        asked.append(command[-1])
        if command[-1] == "11":
            raise slurm.SlurmError("slurm_load_jobs error: Invalid job id specified")
        return f"JobState=RUNNING\n     Nodes=a-0 CPU_IDs=0 Mem=1 GRES=gpu:h100:2(IDX:{indexes})\n"

    monkeypatch.setattr(cgroup_conf, "_SPOOL", tmp_path)
    monkeypatch.setattr(slurm, "call", scontrol)
    assert (cgroup_conf._would_lose_their_gpus("a-0"), asked) == (waits, ["11", "12"])
