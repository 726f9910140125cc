"""An SSH session on a worker joins its owner's job there: its GPUs, cores, memory, /tmp and end.

The first session starts a step of the job, which holds a place, and root moves each session into that step's cgroups.
pam_slurm_adopt takes a whole connection, with tpi's requests and the sessions of other jobs that share it. It also
needs an extra step at the start of every job, and cannot join a job that began without one.
"""

import contextlib
import os
import pwd
import re
import select
import signal
import subprocess
from pathlib import Path
from typing import NoReturn

from tpi.errors import TpiError
from tpi.files import read_or_empty
from tpi.formats import layout
from tpi.node import confinement, slurm
from tpi.node.system import machine_env

STEP = "ssh"

_ANSWER_WITHIN, _START_WITHIN = 10, 30
_CGROUPS = "/sys/fs/cgroup"
# Slurm sends its SIGTERM to this task alone, and kills the rest once the task has ended. A shell takes only a SIGHUP.
# The task ignores a job's --signal and all others but those for children and pauses. Sessions are not its children.
_HOLD = r"""
trap '' $(seq 14) 16 $(seq 20 64)
list=$(sed -n 's|^[0-9]*:freezer:|/freezer|p' /proc/self/cgroup | grep . || sed -n 's/^0:://p' /proc/self/cgroup)
tell() {
  none=0
  while read -r pid; do
    [ "$pid" != $$ ] && kill -"$1" "$pid" && none=1
    [ "$1" = TERM ] && terminal=$(readlink /proc/"$pid"/fd/0) || continue
    case $terminal in /dev/pts/*)
      case $told in *"$terminal "*) ;; *) timeout 1 echo "tpi: Job $SLURM_JOB_ID is ending." > "$terminal"; esac
      told="$told$terminal "; kill -HUP "$pid"
    esac
  done < "/sys/fs/cgroup$list/cgroup.procs"
  return $none
}
trap 'tell TERM; until tell 0; do sleep 0.2; done; exit' TERM
echo $$
exec >/dev/null 2>&1
sleep infinity & wait
"""


def step_for(choice: str, named: str) -> list[str]:
    """As the user: the process that a session is to join, and then its variables. Nothing if it joins no job.

    That is the job `named`, if it is theirs and runs here. With the choice `any`, it is otherwise their newest.
    """
    if not (worker := confinement.read_settings()):
        return []
    try:
        if not (job := named if _holder_of(named) else _choose(worker["node"], named, choice == "any")):
            return []
        holder = _holder_of(job) or _start_holder(job, worker["node"])
    except TpiError as error:
        raise TpiError(f"tpi: This session is in no job. {error}") from None
    names = "|".join(confinement.GPU_VARIABLES.values())
    gpus = re.findall(rf"(?:^|\0)((?:{names})=[\d,]*)(?=\0)", read_or_empty(f"/proc/{holder}/environ"))
    return [str(holder), f"SLURM_JOB_ID={job}", *gpus]


def _choose(node: str, named: str, or_newest: bool) -> str | None:
    query = ["squeue", "--noheader", "--all", "--me", "--states=RUNNING", f"--nodelist={node}", "--format=%A"]
    jobs = slurm.call(*query, "--sort=S,i", timeout=_ANSWER_WITHIN).split()
    if named in jobs:
        return named
    return jobs[-1] if jobs and or_newest else None


def _holder_of(job: str) -> int | None:
    """The task of a job's step for sessions. Users see only their own processes."""
    for process in Path("/proc").glob("[0-9]*") if job else ():
        if read_or_empty(process / "cmdline").split("\0") == [*_holder_command(job), ""]:
            with contextlib.suppress(FileNotFoundError):
                if process.stat().st_uid == os.getuid():
                    return int(process.name)
    return None


def is_holder(pid: int) -> bool:
    return read_or_empty(f"/proc/{pid}/cmdline").split("\0")[:3] == _holder_command("")[:3]


def _holder_command(job: str) -> list[str]:
    return ["/bin/sh", "-c", _HOLD, f"tpi-ssh-{job}"]


def _start_holder(job: str, node: str) -> int:
    """The step has all that the job has on this node, and takes none of it from the job's other steps."""
    details = slurm.call("scontrol", "show", "job", "--details", job, timeout=_ANSWER_WITHIN)
    gpus = sum(len(held) for name, held in slurm.gpus_held(details) if name == node)
    srun = ["srun", "-QQ", f"--jobid={job}", f"--job-name={STEP}", "--overlap", "--nodes=1", "--ntasks=1"]
    srun += [f"--nodelist={node}", "--mpi=none", "--chdir=/", f"--gres=gpu:{gpus}" if gpus else "--gres=none"]
    with subprocess.Popen(
        ["setsid", "--fork", *srun, *_holder_command(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=machine_env.FIXED,
        cwd="/",
    ) as starter:
        said = b""
        while starter.stdout and select.select([starter.stdout], [], [], _START_WITHIN)[0]:
            if not (more := os.read(starter.stdout.fileno(), 4096)):
                break
            if found := re.search(rb"^(\d+)\n", said := said + more, re.M):
                return int(found[1])
    raise TpiError(f"Slurm started no step of job {job}. {said.decode(errors='replace').strip()}")


def join(holder: str, *command: str) -> NoReturn:
    """As root, for anyone: run a command as the caller, in the job that one of their own processes is in."""
    caller = pwd.getpwuid(int(os.environ["SUDO_UID"]))
    try:
        job, lists = _place_of(holder, caller.pw_uid)
        for file in lists:
            Path(file).write_text(str(os.getpid()))
    except OSError as error:
        raise TpiError(f"tpi: The job that this session was to join has ended: {error.strerror}.") from None
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the session.
        signal.signal(number, signal.SIG_DFL)
    as_caller = ["setpriv", f"--reuid={caller.pw_uid}", f"--regid={caller.pw_gid}", "--init-groups", "--", *command]
    in_folders = ["sh", "-c", '"$0" "$1" </dev/null >&2; shift; exec "$@"', layout.JOB_FOLDERS, job, *as_caller]
    os.execve("/usr/bin/unshare", ["unshare", "--mount", "--propagation=slave", *in_folders], {"PATH": "/usr/bin:/bin"})


def _place_of(holder: str, uid: int) -> tuple[str, list[str]]:
    """The job of a user's process, and the files through which another joins its cgroups."""
    if not (holder.isascii() and holder.isdecimal()):
        raise TpiError(f"'{holder}' is not the id of a process.")
    with open(f"/proc/{holder}/cgroup", encoding="utf-8", errors="replace") as file:
        is_theirs, listed = os.fstat(file.fileno()).st_uid == uid, file.read()
    # Below user.slice, users name their own cgroups.
    if not is_theirs or "/user.slice/" in listed or not (job := re.search(r"/job_(\d+)/step_", listed)):
        raise TpiError(f"Process {holder} is not in a job of yours.")
    groups = (line.split(":", 2) for line in listed.splitlines())
    lists = [f"{_CGROUPS}/{kind.removeprefix('name=')}{path}/cgroup.procs" for _, kind, path in groups]
    return job[1], [file for file in lists if os.access(file, os.W_OK)]
