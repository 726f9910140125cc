"""Jobs and SSH sessions have only the GPUs that Slurm gave them. tests/e2e/test_guests.py has cores, and cgroup v2."""

import shlex
import subprocess

import pytest

from tests.support.client import until
from tests.support.confinement import open_gpus
from tests.support.processes import Process

GPUS = open_gpus()
NODE = "main-0"


@pytest.fixture
def hold(tpi):
    """Starts a plain job with one GPU of NODE, whose /tmp has a file of its id, and gives that id."""
    until(lambda: not tpi.ssh("main", "sudo squeue --noheader --all"))

    def start(person):
        script = shlex.quote("touch /tmp/$SLURM_JOB_ID held-$SLURM_JOB_ID; sleep 600")
        job = person.ssh("main", f"sbatch --parsable -o /dev/null --nodelist={NODE} --gpus=1 --wrap {script}")
        person.ssh("main", f"until rm held-{job} 2>/dev/null; do sleep 0.1; done")
        return job

    yield start
    tpi.ssh("main", "sudo scancel --name=wrap")
    until(lambda: not tpi.ssh("main", "sudo squeue --noheader --all"))


def test_a_job_and_its_sessions_have_its_gpus_and_nobody_else_has(tpi, ada, bob, hold):
    assert bob.ssh(NODE, GPUS) == "<> []"
    first = hold(ada)
    srun = f"srun --nodelist={NODE} {{}} sh -c {shlex.quote(GPUS)}"
    assert bob.ssh("main", f"{srun.replace('{}', '', 1)}; {srun.replace('{}', '--gpus=1', 1)}") == "<> []\n<1> [0]"
    assert bob.ssh(NODE, f"unset CUDA_VISIBLE_DEVICES; {GPUS}") == "<> []"
    assert tpi.ssh(NODE, GPUS) == "<01> []"

    second, show = hold(ada), f"{GPUS}; echo $SLURM_JOB_ID; ls /tmp"
    assert ada.ssh(NODE, show).splitlines() == ["<1> [0]", second, second]
    through_ssh = f"ssh {NODE} {shlex.quote(show)}"
    assert ada.ssh("main", f"SLURM_JOB_ID={first} {through_ssh}").splitlines() == ["<0> [0]", first, first]
    assert ada.ssh("main", f"SLURM_JOB_ID=none {through_ssh}").startswith("<> []\n\n")
    assert bob.ssh("main", f"SLURM_JOB_ID={first} {through_ssh}").startswith("<> []\n\n")

    holder = ada.ssh(NODE, f"pgrep -f '^/bin/sh -c.*tpi-ssh-{first}$'")
    for process in (holder, "$$", "1", "../1"):
        assert "rocess" in bob.ssh(NODE, f"sudo -n tpi-node 1 join-job {process} true 2>&1", status=1)


@pytest.mark.slow
def test_a_session_ends_with_its_job_after_a_sigterm_and_its_connection_stays(ada, hold, tmp_path):
    (config := tmp_path / "config").write_text(ada("ssh", "--config").out)
    first, second = hold(ada), hold(ada)
    saving = "trap 'sleep 1; echo saved; exit' TERM; touch joined; sleep 600 & wait"
    with Process(["ssh", "-F", config, NODE, saving], stdout=subprocess.PIPE) as session:
        ada.ssh("main", f"until rm joined 2>/dev/null; do sleep 0.1; done; scancel {second}")
        assert session.communicate()[0] == b"saved\n"
    assert ada.ssh(NODE, "echo $SLURM_JOB_ID") == first


@pytest.mark.slow
def test_a_session_from_a_laptop_names_its_job_or_none(ada, hold, tmp_path):
    (config := tmp_path / "config").write_text(ada("ssh", "--config").out)
    first, _ = hold(ada), hold(ada)

    def joined(*command):
        return ada.run([*map(str, command), "echo in $SLURM_JOB_ID"]).out.split()[1:]

    for ssh in (["ssh", "-F", config, NODE], [ada.program, "ssh", NODE, "--"]):
        assert joined("env", "SLURM_JOB_ID=none", *ssh) == []
        assert joined("env", f"SLURM_JOB_ID={first}", *ssh) == [first]
    assert joined("ssh", "-F", config, "-oSetEnv=SLURM_JOB_ID=none", NODE) == []
    assert ada.ssh("main", "squeue -h --steps -o %j").split().count("ssh") == 1


@pytest.mark.slow
def test_tpis_own_job_counts_from_0_and_its_metrics_name_the_nodes_gpu(tpi, ada, bob, hold, project):
    hold(ada)
    tpi("cluster", "drain", "main-1")
    try:
        job = bob.running(project, [GPUS, "sleep 600"], gpus=1)
    finally:
        tpi("cluster", "resume", "main-1")
    bob.await_log(job, "<1> [0]")
    assert bob("job", "exec", job, "--", GPUS).out == "<1> [0]\n"
    until(lambda: "GPU 1 " in bob("job", "metrics", job, "--worker", 0, status=None).out)
    assert bob.ssh(NODE, GPUS) == "<1> [0]"
    bob("job", "cancel", job, "--wait")
    (found,) = (each for each in bob.json("doctor", "main") if each["id"] == f"{NODE}/confinement")
    assert found["message"] == "Only the job that has a GPU can open it. Jobs share its cores."


@pytest.mark.slow
def test_logins_that_have_a_gpu_open_keep_the_gpus_until_they_have_none(tpi, ada):
    """As on a worker that is updated under a job whose ranks came over SSH."""
    # On cgroup v1, a slice that is in use gets back no device that it was denied.
    hers = "user-$(id -u ada).slice"
    tpi.ssh(
        NODE, f"sudo systemctl stop {hers}; sudo systemctl set-property --runtime {hers} DevicePolicy=auto DeviceAllow="
    )
    # A placeholder has no driver, so only its path can be opened.
    keep = "import os, time; os.open('/dev/tpi-placeholder-gpu0', os.O_PATH); print(os.getpid()); os.close(1)"
    rank = ada.ssh(NODE, f'setsid -f python3 -uc "{keep}; time.sleep(120)" 2>&- <&-')
    try:
        tpi.ssh(NODE, "sudo touch /etc/tpi/confinement.json; sudo rm /run/tpi-logins.json")
        until(lambda: "logins of ada once" in tpi("doctor", "main", status=None).out)
        assert ada.ssh(NODE, GPUS) == "<01> []"
    finally:
        ada.ssh(NODE, f"kill {rank}")
    until(lambda: ada.ssh(NODE, GPUS) == "<> []")
