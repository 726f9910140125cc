"""Pushing jobs."""

import random
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import TPI, Result, report, run, timed, tpi, workspace
from tpi.clusters import known
from tpi.components import machines
from tpi.jobs.client import route_to
from tpi.tools import system

REPEATS = 15
MARK = "first line"

# In a small process of its own, because a child starts out with its parent's peak.
_PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"


def new_project(folder: Path, files: int, size: int) -> Path:
    rng = random.Random(f"{files} {size}")
    for number in range(files):
        (path := folder / f"{number // 100}/{number}").parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(rng.randbytes(min(size, 4096)))
            file.truncate(size)
    (folder / "job.toml").write_text(f'commands = "echo {MARK}"\ngpus = 1\n')
    return folder


def until_first_line(command: list[str]) -> float:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout
        if not any(line.endswith(f"{MARK}\n") for line in process.stdout):
            sys.exit(f"{command} printed no first line")
        elapsed = time.perf_counter() - started
        process.communicate()
    return elapsed


def _ssh_and_rsync() -> tuple[list[str], list[str]]:
    """Over the same shared connection as tpi's."""
    if not shutil.which("rsync"):
        system.install(["rsync"], lambda line: print(line, file=sys.stderr), "The baseline needs rsync.")
    route = route_to(known.by_id("bench"))
    return route.command("bench-jumphost"), ["rsync", "-a", "-e", shlex.join(["ssh", "-F", str(route.config)])]


def push() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        project = new_project(folder / "project", 1000, 4096)
        ssh, rsync = _ssh_and_rsync()
        submit = f"cd code; rm -f log; sbatch -Q --gres=gpu:1 -o log --wrap 'echo {MARK}'; "
        submit += "until [ -s log ]; do sleep 0.01; done; cat log"
        script = f"{shlex.join([*rsync, f'{project}/', 'bench-jumphost:code'])} && {shlex.join([*ssh, submit])}"
        commands = ([TPI, "job", "push", f"{project}/job.toml", "--listen"], ["sh", "-c", script])

        samples: tuple[list[float], list[float]] = ([], [])
        rng = random.Random(0)
        for repeat in range(REPEATS + 1):
            for command, times in zip(commands, samples, strict=True):
                time.sleep(1 + rng.random())  # Slurm schedules once a second: land anywhere in that second.
                (project / "0/0").write_text(f"edit {rng.random()}")
                elapsed = until_first_line(command)
                times += [elapsed] * (repeat > 0)
    measure = "Warm push to first log line, 1,000 files, one edited"
    yield Result(measure, "s", 1.5, samples[0], "rsync and sbatch, no virtual environment", samples[1])


def _when_idle(ssh: list[str]) -> None:
    run(*ssh, 'while [ -n "$(squeue -h)" ]; do sleep 0.1; done')


def two_nodes() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        push = [TPI, "job", "push", str(new_project(folder / "project", 1000, 4096) / "job.toml"), "--listen"]
        samples: dict[str, list[float]] = {"1": [], "2": []}
        rng = random.Random(0)
        for repeat in range(REPEATS + 1):
            for nodes, times in samples.items():
                time.sleep(1 + rng.random())
                times += [until_first_line([*push, "--nodes", nodes])] * (repeat > 0)
    target = round(statistics.median(samples["1"]) + 1, 2)
    yield Result("Warm push to first log line, two nodes", "s", target, samples["2"], "one node", samples["1"])


def sweep() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        file, (ssh, _) = new_project(folder / "project", 1000, 4096) / "job.toml", _ssh_and_rsync()
        tpi("job", "push", file, "--listen")
        file.write_text(f'commands = "sleep 600"\ngpus = 1\n[sweep]\nA = {[*range(10)]}\nB = {[*range(10)]}\n')
        by_hand = "for i in $(seq 100); do sbatch -Q --gres=gpu:1 -o /dev/null --wrap 'sleep 600'; done"
        ours, theirs = [], []
        for _ in range(7):
            _when_idle(ssh)
            ours.append(timed(tpi, "job", "push", file))
            tpi("job", "cancel", report("job", "list")[0]["sweep"]["id"], "--wait")
            _when_idle(ssh)
            theirs.append(timed(run, *ssh, by_hand))
            run(*ssh, "scancel --me")
        _when_idle(ssh)
    yield Result("Submit a sweep of 100, 1,000 files", "s", 3, ours, "100 calls of sbatch, with no upload", theirs)


def retry() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        ssh, local = _ssh_and_rsync()[0], machines.of_cluster(known.by_id("bench"))
        script = "hostname >> ~/ran; [ $(wc -l < ~/ran) = 2 ] || sleep 600"
        (project := folder / "project").mkdir()
        (project / "job.toml").write_text(f'commands = "{script}"\nretries = 1\n')
        by_hand = [*ssh, shlex.join(["sbatch", "-Q", "--requeue", "--gres=gpu:2", "-o/dev/null", f"--wrap={script}"])]

        def until_run(times: int) -> str:
            return run(*ssh, f"until [ $(wc -l < ran) = {times} ]; do sleep 0.1; done; head -n 1 ran")

        samples: tuple[list[float], list[float]] = ([], [])
        for command in [[TPI, "job", "push", str(project / "job.toml")]] * 5 + [by_hand] * 2:
            run(*ssh, ": > ran")
            run(*command)
            node = until_run(1)
            local.engine.call("kill", local.name(node))
            samples[command is by_hand].append(timed(until_run, 2))
            local.start([node])
            run(*ssh, "until sinfo -h -p main -o %D%t | grep -qx 2idle; do sleep 0.5; done")
    yield Result("From killing a job's node to its next run", "s", 60, samples[0], "sbatch --requeue", samples[1])


def wake() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench", "--idle-stop", "10s")
        push = [
            TPI,
            "job",
            "push",
            str(new_project(folder / "project", 1000, 4096) / "job.toml"),
            "--listen",
            "--nodes=2",
        ]
        asleep, awake = [], []
        for _ in range(5):
            while {node["status"] for node in report("cluster", "info", "bench")["nodes"][1:]} != {"STOPPED"}:
                time.sleep(1)
            time.sleep(6)  # Slurm wakes no node that it began to power down less than five seconds ago.
            asleep.append(until_first_line(push))
            awake.append(until_first_line(push))
    yield Result("Push to first log line, on two powered-down workers", "s", 20, asleep, "once they are on", awake)


def memory() -> Iterator[Result]:
    def peak(*command: str | Path) -> list[float]:
        reported = int(run(sys.executable, "-c", _PEAK, *command).split()[-1])
        return [reported * (1 if sys.platform == "darwin" else 1024) / 1e6]

    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        for name, files, size in (("a 2 GiB file", 1, 2 << 30), ("200,000 files", 200_000, 64)):
            project = new_project(folder / str(files), files, size)
            ours = peak(TPI, "job", "push", project / "job.toml")
            by_hand = peak(*_ssh_and_rsync()[1], f"{project}/", f"bench-jumphost:{files}")
            yield Result(f"Client's peak memory, pushing {name}", "MB", 100, ours, "rsync", by_hand)
