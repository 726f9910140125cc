"""Reaching into a running job: a command in its environment, and connections to its ports."""

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import NoReturn

from tpi.errors import TpiError
from tpi.files import CHUNK
from tpi.formats import layout
from tpi.formats.job_record_parts import ForStatus
from tpi.formats.job_verbs import ConnectRequest, JobRequest, Replica, ReplicasReply
from tpi.formats.wire import PortTaken, Wire
from tpi.node import interpreters
from tpi.node.jobs import status
from tpi.node.jobs.records import Attempt, Record
from tpi.node.runner import ports
from tpi.node.system import machine_env

log = logging.getLogger(__name__)

_OF_THE_TERMINAL = ("TERM", "COLUMNS", "LINES")


def execute(job: str, worker: str, terminal: str, *command: str) -> NoReturn:
    """On the login node, run `enter` as a step of the job, so that it has the job's limits and ends with it."""
    attempt = Record.find(job).attempts()[-1]
    if int(worker) >= len(nodes := attempt.state().get("nodes", ())):
        raise TpiError(f"Job {job} has no running worker {worker}.")
    # Twice quiet, srun does not call the command's exit status an error.
    srun = ["srun", "-QQ", f"--jobid={attempt.slurm_id()}", "--overlap", "--nodes=1", "--ntasks=1", "--mpi=none"]
    srun += [f"--nodelist={nodes[int(worker)]}", "--chdir=/"]
    if terminal == "terminal":
        srun.append("--pty")
    variables = machine_env.FIXED | {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    os.execvpe("srun", [*srun, *interpreters.own_command("enter", job, attempt.number, worker, *command)], variables)


def enter(job: str, number: str, worker: str, *command: str) -> NoReturn:
    """On the worker, run a command or a shell with the variables, the secrets and the mounts of the job's shell."""
    attempt = Attempt(Record.find(job), int(number))
    while "shell" not in (state := attempt.worker_state(int(worker))):  # It may still be unpacking its image.
        time.sleep(0.1)
    shell = Path(f"/proc/{state['shell']}")
    try:
        pairs = (os.fsdecode(item).partition("=") for item in (shell / "environ").read_bytes().split(b"\0") if item)
        variables = {name: value for name, _, value in pairs}
        is_sandboxed = (shell / "ns/user").readlink() != Path("/proc/self/ns/user").readlink()
    except OSError:  # The shell has ended.
        variables, is_sandboxed = {}, False
    if variables.get("TPI_JOB_ID") != job:
        raise TpiError(f"The commands of worker {worker} have ended.")
    variables |= {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    # A login shell, or one that reads ~/.bashrc, would put its own Python before the job's.
    run, prompt = (["-c", command[0]], "") if command else (["--norc"], f"PS1='{job}[{worker}] \\W \\$ ' ")
    work = state.get("folder") or str(attempt.record.work_of(int(worker)))
    bash = [state["bash"], "-c", f'cd -- "$0" && {prompt}exec "$@"', work, state["bash"]]
    nsenter = ["/usr/bin/nsenter", f"--target={state['shell']}", "--user", "--mount", "--preserve-credentials", "--"]
    program = [*nsenter, *bash, *run] if is_sandboxed else [*bash, *run]
    os.umask(layout.USERS_UMASK)
    if not command:
        _hang_up_with_the_job()
    os.execve(program[0], program, variables)


def _hang_up_with_the_job() -> None:
    """Fork, and return in the child, which gets a SIGHUP when the job ends.

    An interactive shell ignores Slurm's SIGTERM, and would hold the job's nodes for minutes.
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


def replicas(request: JobRequest) -> ReplicasReply:
    """Where the job's ports are served: each worker's node, and what each replica there adds to a port."""
    record = Record.find(request["id"])
    attempt, found = record.attempts()[-1], list[Replica]()
    is_deployment = record.read(ForStatus)["spec"]["framework"] == "deployment"
    for worker, node in enumerate(attempt.state().get("nodes", ())):
        shifts = attempt.worker_state(worker).get("shifts", [])
        if not is_deployment and 0 not in shifts:  # Its commands may listen on $PORT, or on the port as it is listed.
            shifts = [*shifts, 0]
        found += [{"worker": worker, "node": node, "shift": shift} for shift in shifts]
    return {"replicas": found, "job": status.describe([record])[0]}


def connect(request: ConnectRequest, wire: Wire) -> None:
    """On a worker, relay a connection to one of a job's ports. It replies once it is connected."""
    if ports.is_used_by_another(request["port"], request["slurm_id"] or ""):
        raise PortTaken(f"Port {request['port']} of {request['node']} is taken by something other than this job.")
    service = _connect_to(request["node"], request["port"])
    service.settimeout(None)
    wire.send({})

    def inward() -> None:
        try:
            while data := wire.read_data():
                service.sendall(data)
            service.shutdown(socket.SHUT_WR)
            wire.read_data()
        except (OSError, EOFError):  # One of the ends has gone.
            os._exit(0)

    threading.Thread(target=inward, daemon=True).start()
    with contextlib.suppress(OSError):  # One of the ends has gone.
        while data := service.recv(CHUNK):
            wire.send({}, data)
        wire.send({})
    os._exit(0)  # The thread holds the lock of standard input.


def _connect_to(node: str, port: int) -> socket.socket:
    for host in ("localhost", node):
        try:
            return socket.create_connection((host, port), timeout=5)
        except OSError as error:
            log.debug("Cannot connect to port %d of %s: %s", port, host, error)
    raise TpiError(f"Nothing listens on port {port} of {node}.")
