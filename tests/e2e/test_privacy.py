"""What the users of one cluster cannot see or reach of each other's."""

import pytest

from tests.support.client import gate, until
from tests.support.privacy import SERVE, assert_private, meets

LOGIN = "main-jumphost"


@pytest.fixture
def bob(bob):
    return bob.but(TPI_USER="bob")  # Leaves aside the operator's key, which is in the same TPI_HOME.


def test_a_jobs_ports_and_command_lines_are_its_owners(tpi, ada, bob, project):
    job, node = assert_private(ada, bob, project, LOGIN)
    other = {"main-0": "main-1", "main-1": "main-0"}[node]
    assert [meets(person, other, f"{node}:8888") for person in (ada, bob)] == [["open"], ["refused"]]
    (config := project / "ssh_config").write_text(ada("ssh", "--config").out)
    tunnel = f"printf 'GET / HTTP/1.0\\r\\n\\r\\n' | ssh -F {config} -W {node}:8888 {LOGIN}"  # As `ssh -L` connects.
    assert ada.run(["sh", "-c", tunnel]).out.startswith("HTTP/1.0 ")

    ada.ssh(LOGIN, "printf '#!/bin/sh\\n' > plain.sh; sbatch --hold --comment=hush-hush plain.sh --token=hush-hush")
    look = "scontrol -dd show job; scontrol show step; squeue --format=%all; squeue --steps --format=%j"
    assert "hush-hush" in ada.ssh(LOGIN, look)
    assert not [word for word in ("hush-hush", "plain.sh", job) if word in bob.ssh(LOGIN, look)]
    ada.ssh(LOGIN, "scancel --name=plain.sh; rm plain.sh")

    tpi.ssh(node, f"sudo pkill -KILL -f '^/usr/bin/python3 .* run {job}'")
    until(lambda: tpi.ssh(node, "sudo nft list tables") == "table inet tpi")


@pytest.mark.slow
def test_systemd_and_its_journal_show_nobody_anothers_command(tpi, ada, bob):
    with ada.start("ssh", LOGIN, "--", "echo in; exec -a hush-hush sleep 600") as session:
        assert session.stdout.readline() == b"in\n"
        tpi.ssh(LOGIN, "sudo true hush-hush")
        look = "sh -c 'loginctl --full user-status ada; systemctl --full status user.slice; journalctl; w; true'"
        assert "hush-hush 600" in tpi.ssh(LOGIN, f"sudo {look}")
        assert "hush-hush" not in bob.ssh(LOGIN, look)
        assert bob.ssh(LOGIN, "systemctl --user is-system-running --wait") == "running"
        ada.ssh(LOGIN, "pkill -f '^hush-hush'")


@pytest.mark.slow
def test_a_port_is_shared_if_the_job_says_so_and_a_rule_touches_no_other_server(tpi, ada, bob, project):
    jobs = {
        # It names the ports of Slurm and of the others' servers, and listens on none.
        bob.running(project, [gate("never")], ports=[6818, 8801, 8802], gpus=0, nodes=2): bob,
        (shared := ada.push(project, [f"{SERVE} 8801"], ports=8801, share_ports=True, gpus=0)): ada,
        (private := ada.push(project, [f"{SERVE} 8802"], ports=8802, gpus=0)): ada,
    }
    places = []
    for job, port in ((shared, 8801), (private, 8802)):
        ada.await_log(job, "Serving")
        places.append(f"{ada.info(job)['node']}:{port}")
    assert meets(ada, LOGIN, *places) == ["open", "open"]
    assert meets(bob, LOGIN, *places) == ["open", "refused"]

    node = ada.info(private)["node"]
    tpi.ssh(node, "sudo nft flush ruleset")
    until(lambda: "table inet tpi\n" in tpi.ssh(node, "sudo nft list tables") + "\n")
    assert [meets(person, node, "localhost:8802") for person in (ada, bob)] == [["open"], ["refused"]]
    outside_his_job = f"echo 8802 | SLURM_JOB_ID=none ssh {node} sudo -n tpi-node 1 guard-ports 2>&1"
    assert "Only a job" in bob.ssh(LOGIN, outside_his_job, status=1)
    for job, person in jobs.items():
        person("job", "cancel", job, "--wait")


@pytest.mark.slow
def test_replicas_are_private_on_the_ports_that_they_get(ada, bob, project):
    job = ada.push(project, [f"{SERVE} $PORT"], framework="deployment", nodes=1, replicas=2, ports=8810, gpus=0)
    for port in (8810, 8811):
        ada.await_log(job, f"port {port}")
    places = [f"{ada.info(job)['node']}:{port}" for port in (8810, 8811)]
    assert [meets(person, LOGIN, *places) for person in (ada, bob)] == [["open"] * 2, ["refused"] * 2]
    ada("job", "cancel", job, "--wait")


@pytest.mark.slow
def test_the_queue_has_everyones_places(ada, bob, project, full_cluster):
    first, second = ada.push(project, ["true"]), bob.push(project, ["true"])
    until(lambda: bob.info(second)["queue_position"] == 2)
    assert {job["id"]: job["queue_position"] for job in bob.json("job", "list", "--org")}[first] == 1
    full_cluster()
    assert [ada.finish(first)["status"], bob.finish(second)["status"]] == ["Completed"] * 2


@pytest.mark.slow
def test_a_job_ends_the_processes_that_proc_hides_from_it(tpi, ada, project):
    ended = ada.finish(ada.push(project, ["eval $(ssh-agent)", "! test -e /proc/$SSH_AGENT_PID/stat"], gpus=0))
    assert (ended["status"], ended["warnings"]) == ("Completed", [])
    assert tpi.ssh(ended["node"], "sudo pgrep -cx ssh-agent", status=1) == "0"


@pytest.mark.slow
def test_the_umask_opens_nothing_but_volumes(tpi, ada, bob):
    made = (
        "touch /tmp/adas .ssh/config; stat -c '%a %G' /tmp/adas; stat -c %a . /var/lib/tpi/jobs/ada; ssh main-0 umask"
    )
    assert ada.ssh(LOGIN, made).splitlines() == ["664 ada", "700", "700", "0002"]
    assert "Permission denied" in bob.ssh(LOGIN, "sh -c 'echo >> /tmp/adas' 2>&1", status=2)
    assert ada.ssh(LOGIN, "rm /tmp/adas .ssh/config; srun sh -c umask; umask 077; bash -lc umask") == "0002\n0077"
    assert tpi.ssh(LOGIN, "sudo -i umask") == "0022"
