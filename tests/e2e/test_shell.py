"""What scripts take for granted in a job's shell."""

import pytest

from tests.support.client import write_files

# A package whose configuration stops until it is let go, as a long one would.
STUCK = {
    "stuck/DEBIAN/control": "Package: stuck\nVersion: 1\nArchitecture: all\nMaintainer: a <a@b>\nDescription: d\n",
    "stuck/DEBIAN/postinst": "#!/bin/sh\n[ -e /run/let-go ] || { echo configuring $DEBIAN_FRONTEND; sleep 600; }\n",
}


def test_a_job_has_its_threads_paths_and_port(ada, project):
    env = {"PATH": "/opt/x:$PATH", "OUT": "$PWD/seed-$SEED", "SERVER_PORT": "$PORT", "PASSWORD": "pa$$word"}
    commands = [
        'echo "$OMP_NUM_THREADS $(OMP_NUM_THREADS=1 nproc) $PASSWORD ${OUT#"$SLURM_SUBMIT_DIR"/}"',
        "[[ $PATH = */opt/x:*/usr/bin* && $(which python) = $VIRTUAL_ENV/* && $SERVER_PORT = $TPI_PORTS ]]",
        "echo $PORT",
    ]
    log = ada.output(project, commands, gpus=0, cpus=3, ports=8871, env=env | {"SEED": 7})
    assert log == "3 3 pa$$word seed-7\n8871\n"


@pytest.mark.slow
def test_jobs_on_one_node_take_turns_at_apt_and_mend_what_a_canceled_one_left(tpi, project):
    blocker = tpi.running(project, ["sleep 600"])  # So that the rest share the other node.
    build = "chmod -R 755 stuck && dpkg-deb --root-owner-group --build stuck /tmp/stuck.deb"
    canceled = tpi.push(write_files(project, STUCK), [build, "sudo dpkg -i /tmp/stuck.deb"], gpus=0)
    tpi.await_log(canceled, "configuring noninteractive")
    node = tpi.info(canceled)["node"]
    commands = ["sudo apt-get update -qq", "sudo apt install -y -qq bc >/dev/null", "echo 1+1 | bc"]
    jobs = [tpi.push(project, commands, gpus=0) for _ in range(3)]
    try:
        for job in jobs:
            tpi.await_log(job, "waiting for another installation")
        tpi.ssh(node, "sudo touch /run/let-go")
        tpi("job", "cancel", canceled, "--grace", "0", "--wait")
        assert [tpi.finish(job)["status"] for job in jobs] == ["Completed"] * 3
        logs = [tpi.log(job) for job in jobs]
        assert [log.splitlines()[-1] for log in logs] == ["2"] * 3
        assert sum("finishing an installation that was cut off" in log for log in logs) == 1
    finally:
        tpi("job", "cancel", blocker, "--wait")
        tpi.ssh(node, "sudo dpkg --purge stuck bc; sudo rm /run/let-go")
