"""Reaching into a running job: a command in its environment, and connections to its ports."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import NoReturn

from tpi.errors import TpiError
from tpi.files import CHUNK, read_json
from tpi.formats import layout
from tpi.formats.wire import Message, Wire
from tpi.node import slurm
from tpi.node.jobs import status
from tpi.node.jobs.records import Attempt, Record
from tpi.node.runner import ports
from tpi.node.slurm import sbatch

_OF_THE_TERMINAL = ("TERM", "COLUMNS", "LINES")


def execute(job: str, worker: str, terminal: str, *command: str) -> NoReturn:
    """On the login node. As a step of the job, the command has the job's limits, and ends with it."""
    attempt = Record.find(job).attempts()[-1]
    if int(worker) >= len(nodes := attempt.state().get("nodes", ())):
        raise TpiError(f"Job {job} has no running worker {worker}.")
    # Twice quiet, srun does not call the command's exit status an error.
    srun = ["srun", "-QQ", f"--jobid={attempt.slurm_id()}", "--overlap", "--nodes=1", "--ntasks=1", "--mpi=none"]
    srun += [f"--nodelist={nodes[int(worker)]}", "--chdir=/", *["--pty"] * (terminal == "terminal")]
    variables = slurm.ENVIRONMENT | {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    os.execvpe("srun", [*srun, *sbatch.own_command("enter", job, attempt.number, worker, *command)], variables)


def enter(job: str, number: str, worker: str, *command: str) -> NoReturn:
    """On the worker. The job's shell has the variables, the secrets and the mounts."""
    attempt = Attempt(Record.find(job), int(number))
    while not (state := read_json(attempt.worker_file(int(worker)))):  # It may still be unpacking its image.
        time.sleep(0.1)
    shell = Path(f"/proc/{state['shell']}")
    try:
        pairs = (os.fsdecode(item).partition("=") for item in (shell / "environ").read_bytes().split(b"\0") if item)
        variables = {name: value for name, _, value in pairs}
        apart = (shell / "ns/user").readlink() != Path("/proc/self/ns/user").readlink()
    except OSError:
        variables, apart = {}, False
    if variables.get("TPI_JOB_ID") != job:
        raise TpiError(f"The commands of worker {worker} have ended.")
    variables |= {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    # A login shell, or one that reads ~/.bashrc, would put its own Python before the job's.
    run, prompt = (["-c", command[0]], "") if command else (["--norc"], f"PS1='{job}[{worker}] \\W \\$ ' ")
    work = state.get("folder") or str(attempt.record.work_of(int(worker)))
    bash = [state["bash"], "-c", f'cd -- "$0" && {prompt}exec "$@"', work, state["bash"]]
    nsenter = ["/usr/bin/nsenter", f"--target={state['shell']}", "--user", "--mount", "--preserve-credentials", "--"]
    program = [*nsenter * apart, *bash, *run]
    os.umask(layout.USERS_UMASK)
    if not command:
        _hang_up_with_the_job()
    os.execve(program[0], program, variables)


def _hang_up_with_the_job() -> None:
    """Returns in a child. An interactive shell ignores Slurm's SIGTERM, and would hold the job's nodes for minutes.

    Slurm sends that to this process alone, and kills what is left once this has ended.
    """
    if not (shell := os.fork()):
        return

    def hang_up(*_: object) -> NoReturn:
        os.kill(shell, signal.SIGHUP)
        os._exit(128 + signal.SIGHUP)

    signal.signal(signal.SIGTERM, hang_up)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    code = os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


def replicas(request: Message) -> Message:
    """Where the job's ports are served: each worker's node, and what each replica there adds to a port."""
    record = Record.find(request["id"])
    attempt, found = record.attempts()[-1], []
    is_deployment = record.job()["spec"]["framework"] == "deployment"
    for worker, node in enumerate(attempt.state().get("nodes", ())):
        shifts = (read_json(attempt.worker_file(worker)) or {}).get("shifts", ()) if is_deployment else [0]
        found += [{"worker": worker, "node": node, "shift": shift} for shift in shifts]
    return {"replicas": found, "job": status.describe([record])[0]}


def connect(request: Message, wire: Wire) -> None:
    """On a worker. Replies once it is connected; after that, a message with no bytes ends its direction."""
    if ports.is_anothers(request["port"], request["slurm_id"]):
        raise TpiError(f"Port {request['port']} of {request['node']} is taken by something other than this job.")
    for host in ("localhost", request["node"]):
        with contextlib.suppress(OSError):
            service = socket.create_connection((host, request["port"]), timeout=5)
            break
    else:
        raise TpiError(f"Nothing listens on port {request['port']} of {request['node']}.")
    service.settimeout(None)
    wire.send({})

    def inward() -> None:
        try:
            while data := wire.receive()[1]:
                service.sendall(data)
            service.shutdown(socket.SHUT_WR)
            wire.receive()
        except (OSError, EOFError):
            os._exit(0)

    threading.Thread(target=inward, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := service.recv(CHUNK):
            wire.send({}, data)
        wire.send({})
    os._exit(0)  # The thread holds the lock of standard input.
