"""Pulling many small outputs, against rsync over the same SSH connection. `python -m benchmarks pull` runs it."""

import os
import resource
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import TPI, Result, in_turns, run, timed, tpi, workspace
from benchmarks.jobs import ssh_and_rsync

FILES, SIZE, REPEATS = 10_000, 4096, 7

_WRITER = f"""
import os
for number in range({FILES}):
    os.makedirs(f"out/{{number // 100}}", exist_ok=True)
    with open(f"out/{{number // 100}}/{{number}}", "wb") as file:
        file.write(os.urandom({SIZE}))
"""


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def small_files() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        (project := folder / "project").mkdir()
        (project / "write.py").write_text(_WRITER)
        (project / "job.toml").write_text('commands = "python3 write.py"\noutputs = "out/"\n')
        tpi("job", "wait", job := tpi("job", "push", project / "job.toml"))
        ours = [TPI, "job", "pull", job, "--to", "pulled"]
        theirs = [*ssh_and_rsync()[1], f"bench-jumphost:/var/lib/tpi/jobs/tpi/{job}/outputs/", "pulled"]
        cpu: dict[str, list[float]] = {ours[0]: [], theirs[0]: []}

        def pull(command: list[str]) -> float:
            shutil.rmtree("pulled", ignore_errors=True)
            os.sync()
            before, elapsed = _cpu_of_children(), timed(run, *command)
            cpu[command[0]].append(_cpu_of_children() - before)
            if sum(path.stat().st_size for path in Path("pulled").glob("out/*/*")) != FILES * SIZE:
                sys.exit(f"{command[0]} did not bring every file")
            return elapsed

        # tpi has each file on the disk before it gives it its name, and rsync does not.
        synced = ["sh", "-c", '"$@" && sync', "sh", *theirs]
        cpu["sh"] = []
        times = in_turns(REPEATS, lambda: pull(ours), lambda: pull(theirs), lambda: pull(synced))
    yield Result(f"Pull {FILES:,} outputs of 4 KiB", "s", None, times[0], "rsync", times[1], times=2)
    yield Result("The same", "s", None, times[0], "rsync and `sync`", times[2], times=2)
    yield Result("The client's CPU time for that", "s", None, cpu[ours[0]], "rsync", cpu[theirs[0]], times=2)
