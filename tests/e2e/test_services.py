"""Deployments, forwarded ports, and commands inside a running job."""

import contextlib
import json
import os
import pty
import random
import shutil
import socket
import urllib.request

import pytest

from tests.support.client import REPOSITORY, job_file, until, write_files

ECHO = """
import socket
with socket.create_server(("127.0.0.1", 9100)) as server:
    print("listening")
    while True:
        with server.accept()[0] as connection:
            connection.sendall(connection.makefile("rb").read()[::-1])
"""


@contextlib.contextmanager
def forwarded(client, job, *arguments):
    with client.start("job", "forward", job, *arguments) as process:
        try:
            yield process, int(process.stdout.readline().split()[0].split(b":")[1])
        finally:
            process.kill()


def get(port):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}") as reply:
        return json.load(reply)


def test_a_deployment_serves_from_both_nodes_through_a_crash_until_it_is_canceled(ada, project):
    job = ada("job", "push", shutil.copytree(REPOSITORY / "examples/deployment", project / "d")).out.strip()
    ada.await_log(job, "[0] 2 replicas answer")
    with forwarded(ada, job, "0:8000") as (process, port):
        assert {tuple(get(port).values()) for _ in range(2)} == {(0, "main-0"), (1, "main-1")}
        assert "Address already in use" in ada("job", "forward", job, f"{port}:8000", status=1).err
        ada.ssh("main-1", "pkill -KILL -f '^python serve.py'")
        assert all(get(port)["replica"] in (0, 1) for _ in range(4))
        until(lambda: get(port)["replica"] == 1)
        assert "[1] tpi: replica 1 exited with code 137, and restarts in 1s.\n" in ada.log(job)
        assert (ada.info(job)["status"], ada.info(job)["restarts"]) == ("Running", 1)
        assert ada.json("job", "cancel", job, "--wait")["status"] == "Canceled"
        assert process.wait() == 0
        assert b"Canceled" in process.stderr.read()


def test_replicas_on_one_node_get_their_own_ports_and_gpus_and_back_off(ada, project):
    command = (
        "echo $TPI_REPLICA/$TPI_REPLICAS $PORT $CUDA_VISIBLE_DEVICES; setsid sleep 7003 & [ $TPI_REPLICA = 1 ] || wait"
    )
    job = ada.push(project, ["echo prepared", command], framework="deployment", nodes=1, replicas=2, ports=8000)
    ada.await_log(job, "restarts in 4s")
    assert until(lambda: ada.ssh(ada.info(job)["node"], "pgrep -fc '^sleep 7003'") == "1")
    log = ada.log(job).splitlines()
    assert [line.split()[-1] for line in log if line.startswith("tpi:")][:3] == ["1s.", "2s.", "4s."]
    assert (log.count("prepared"), log.count("0/2 8000 0"), log.count("1/2 8001 1") >= 3) == (1, 1, True)
    ada("job", "cancel", job, "--wait")


@pytest.mark.slow
def test_two_jobs_that_want_one_port_are_never_mistaken_for_each_other(ada, project):
    blocker = ada.running(project, ["sleep 600"])  # So that the rest share the other node.
    serve = 'echo "\\"$TPI_JOB_ID\\"" > index.html; echo on $PORT; python -m http.server $PORT'
    jobs = [ada.push(project, [serve], framework="deployment", ports=8000, gpus=0) for _ in range(2)]
    for job in jobs:
        with forwarded(ada, job, "0:8000") as (_, port):
            assert get(port) == job
    assert sorted(ada.log(job).split("\n")[0] for job in jobs) == ["on 8000", "on 8001"]
    idle = ada.running(project, ["sleep 600"], gpus=0)
    with forwarded(ada, idle, "0:8000") as (process, port), socket.create_connection(("127.0.0.1", port)) as connection:
        assert connection.recv(1) == b""
        assert b"taken by something other than this job" in process.stderr.readline()
    for job in (*jobs, idle, blocker):
        ada("job", "cancel", job, "--wait")


def test_any_jobs_port_is_forwarded_byte_for_byte(ada, project):
    job = ada.push(write_files(project, {"echo.py": ECHO}), ["python echo.py"], gpus=0)
    assert "lists no `ports`" in ada("job", "forward", job, status=2).err
    data = random.Random(0).randbytes(5 << 20)
    with forwarded(ada, job, "0:9100") as (_, port), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == data[::-1]
    ada("job", "cancel", job, "--wait")


@pytest.mark.slow
def test_a_job_with_no_commands_holds_its_nodes_for_exec(tpi, ada, bob, project):
    file = job_file(write_files(project, {"note": "pushed"}), [], nodes=2, gpus=1, secrets="KEY", outputs="made")
    pushed = ada.but(KEY="it's $x")("job", "push", file)
    assert "holds these until it is canceled" in pushed.err
    job = pushed.out.strip()

    show = "echo $(hostname) $(cat note) $KEY [$CUDA_VISIBLE_DEVICES] $(which python | grep -c venv); touch made"
    assert ada("job", "exec", job, "--worker", "1", "--", show).out == "main-1 pushed it's $x [0] 1\n"
    done = ada("job", "exec", job, "--", "sh", "-c", 'echo "$0" >&2; exit 5', "a b", status=5)
    assert (done.out, done.err) == ("", "a b\n")
    data = write_files(project, {"data": random.Random(0).randbytes(1 << 20)}) / "data"
    piped = ada.run(["sh", "-c", f"{ada.program} job exec {job} -- 'test ! -t 1 && cat' < {data}"])
    assert piped.stdout == data.read_bytes()
    assert "has 2 workers" in ada("job", "exec", job, "--worker", "2", status=2).err
    assert "is ada's" in bob.but(TPI_USER="bob")("job", "exec", job, "--", "true", status=1).err
    assert tpi("job", "exec", job, "--", "id -un").out == "ada\n"

    ours, theirs = pty.openpty()
    with ada.start("job", "exec", job, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        os.close(theirs)
        try:
            seen = b""
            while f"{job}[0]".encode() not in seen:
                seen += os.read(ours, 1000)
            os.write(ours, b"test -t 0 && exit 3\n")
            assert shell.wait() == 3
        finally:
            shell.kill()
    os.close(ours)

    with ada.start("job", "exec", job, "--", "echo in; exec sleep 7004") as left:
        assert left.stdout.readline() == b"in\n"
        assert ada.json("job", "cancel", job, "--wait")["outputs"]["files"] == 1
        assert left.wait() != 0
    assert "has ended as Canceled" in ada("job", "exec", job, "--", "true", status=1).err
    assert ada.finish(ada.push(project, [], time_limit="1s", gpus=0))["status"] == "Completed"


@pytest.mark.slow
def test_a_job_whose_port_is_claimed_is_reached_on_the_next_or_on_the_one_that_it_listed(ada, project):
    blocker = ada.running(project, ["sleep 600"])  # So that the rest share the other node.
    first = ada.push(project, ["echo on $PORT", "sleep 600"], ports=8860, gpus=0)
    ada.await_log(first, "on 8860")
    jobs = [first, blocker]
    for port in ("$PORT", "8860"):
        serve = f'echo "\\"$TPI_JOB_ID\\"" > index.html; python -m http.server {port}'
        jobs.append(job := ada.push(project, [serve], ports=8860, gpus=0))
        with forwarded(ada, job, "0:8860") as (_, local):
            assert get(local) == job
    assert "port 8861" in ada.log(jobs[2])
    for job in jobs:
        ada("job", "cancel", job, "--wait")
