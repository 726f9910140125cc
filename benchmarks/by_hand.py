"""tpi against what an expert does by hand: rsync and sbatch, over the same SSH connection to the same cluster."""

import dataclasses
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import link
from benchmarks.bench import TPI, Result, in_turns, run, timed, tpi, workspace
from benchmarks.jobs import MARK, REPEATS, after_an_edit, new_project, over_a_second, ssh_and_rsync
from tpi.clusters import known
from tpi.remote import ssh as connections
from tpi.workspace.folder import Workspace

BY_HAND = "rsync and sbatch"
LARGE = 2 * 10**9
ROUND_TRIP = 0.1

# In a small process of its own, because a child starts out with its parent's peak.
_PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
_SUBMIT = f"sbatch -Q --gres=gpu:1 -o log --wrap 'echo {MARK}'; until [ -s log ]; do sleep 0.01; done; cat log"
_EMPTY = "rm -rf by-hand* /var/lib/tpi/uploads/tpi/?? /var/lib/tpi/jobs/tpi/j-*; sync"
# Just after many files were deleted, ext4 can take several times as long to make new ones.
_SET_ASIDE = "mv -t $(mktemp -dp .) by-hand* /var/lib/tpi/uploads/tpi/?? /var/lib/tpi/jobs/tpi/j-* 2>/dev/null; sync"
_WHEN_IDLE = 'while [ -n "$(squeue -h)" ]; do sleep 0.1; done'

# Makes the user's one job into so many, each with its line in the ledger.
_MULTIPLY = """
import glob, json, os, shutil, sys
os.chdir("/var/lib/tpi/jobs/tpi")
first, *others = sorted(glob.glob("j-*"), reverse=True)
entry = next(e for e in map(json.loads, open("../../cluster/ledger.jsonl")) if e["name"] == first)
with open("/tmp/ledger", "w") as ledger:
    for number in range(len(others), int(sys.argv[1]) - 1):
        shutil.copytree(first, name := f"j-{number:012}")
        print(json.dumps(entry | {"name": name, "submitted": number}), file=ledger)
os.system("sudo sh -c 'cat /tmp/ledger >> ../../cluster/ledger.jsonl'")
"""


def _on_cluster(script: str) -> str:
    return run(*ssh_and_rsync()[0], script)


def _empty(how: str = _EMPTY) -> None:
    _on_cluster(f"{_WHEN_IDLE}; {how}")


def _pushes(project: Path) -> dict[str, Callable[[], float]]:
    """Each edits a file, and gives the time from then to the first line."""
    (ssh, rsync), copies = ssh_and_rsync(), itertools.count()

    def by_hand(folder: str, *flags: str) -> float:
        upload = shlex.join([*rsync, *flags, f"{project}/", f"bench-jumphost:{folder}"])
        return after_an_edit(
            project, ["sh", "-c", f"{upload} && {shlex.join([*ssh, f'cd {folder}; rm -f log; {_SUBMIT}'])}"]
        )

    return {
        "tpi": lambda: after_an_edit(project, [TPI, "job", "push", f"{project}/job.toml", "--listen"]),
        "in place": lambda: by_hand("by-hand"),
        "frozen": lambda: by_hand(f"by-hand-{next(copies)}", "--copy-dest=../by-hand"),
    }


def warm(folder: Path) -> Iterator[Result]:
    """rsync in place has no target, since its next push changes the files of a job that is queued or running."""
    for files, times, repeats in ((1000, 1.0, REPEATS), (20_000, 0.5, 9)):
        _empty(_SET_ASIDE)
        pushes = _pushes(new_project(folder / f"project-{files}", files, 4096))
        pushes["in place"]()  # What each frozen copy is made from.
        ours, frozen = over_a_second(pushes["tpi"], pushes["frozen"], repeats=repeats)
        measure = f"Push to first log line, {files:,} files, one edited"
        yield Result(measure, "s", None, ours, f"{BY_HAND}, into a frozen copy", frozen, times=times)


def latency(folder: Path) -> Iterator[Result]:
    _empty()
    project, cluster = new_project(folder / "project-1000", 1000, 4096), known.by_id("bench")
    pushes = _pushes(project)
    near = over_a_second(pushes["tpi"], pushes["in place"])
    with link.delayed(cluster.login.port, ROUND_TRIP) as port:
        nodes = [dataclasses.replace(cluster.login, port=port), *cluster.nodes[1:]]
        known.save(dataclasses.replace(cluster, nodes=nodes), Workspace.current())
        try:
            pushes = _pushes(project)
            far = over_a_second(pushes["tpi"], pushes["in place"])
        finally:
            known.save(cluster, Workspace.current())
            connections.close_sockets(cluster.uuid)
    ours, theirs = (
        [(slow - quick) / ROUND_TRIP for quick, slow in zip(sorted(here), sorted(there), strict=True)]
        for here, there in zip(near, far, strict=True)
    )
    yield Result("What a link of 100 ms adds to that of 1,000", "round trips", 6, ours, BY_HAND, theirs)


def _with_peak(peaks: list[float], *command: str | Path) -> float:
    os.sync()
    started = time.perf_counter()
    peak = int(run(sys.executable, "-I", "-S", "-c", _PEAK, *command).split()[-1])
    peaks.append(peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
    return time.perf_counter() - started


def _first_push(project: Path, name: str, emptying: str, peaks: tuple[list[float], list[float]]) -> Result:
    def first(peaks: list[float], *command: str | Path) -> float:
        _empty(emptying)
        shutil.rmtree(Path(os.environ["TPI_HOME"], "hashes"), ignore_errors=True)
        return _with_peak(peaks, *command)

    ours, theirs = in_turns(
        5,
        lambda: first(peaks[0], TPI, "job", "push", project / "job.toml"),
        lambda: first(peaks[1], *ssh_and_rsync()[1], f"{project}/", "bench-jumphost:by-hand"),
    )
    return Result(f"First push of {name}", "s", None, ours, "rsync", theirs, times=1.5)


def many_files(folder: Path) -> Iterator[Result]:
    peaks = list[float](), list[float]()
    yield _first_push(new_project(folder / "first", 20_000, 4096), "20,000 files", _SET_ASIDE, peaks)
    yield Result("The client's peak memory meanwhile", "MB", 100, [max(peaks[0])], "rsync", [max(peaks[1])])


def transfers(folder: Path) -> Iterator[Result]:
    rsync, peaks = ssh_and_rsync()[1], (list[float](), list[float]())

    def pull(with_tpi: bool) -> float:
        shutil.rmtree(folder / "pulled", ignore_errors=True)
        if not with_tpi:
            return _with_peak(peaks[1], *rsync, f"bench-jumphost:/var/lib/tpi/jobs/tpi/{job}/outputs/", "pulled")
        return _with_peak(peaks[0], TPI, "job", "pull", job, "--to", "pulled")

    project = new_project(folder / "project-1", 1, LARGE)
    yield _first_push(project, "a 2 GB file", _EMPTY, peaks)
    job = tpi("job", "push", project / "job.toml", "--output", "0/0")
    tpi("job", "wait", job)
    ours, theirs = in_turns(5, lambda: pull(True), lambda: pull(False))
    yield Result("Pull 2 GB of outputs", "s", None, ours, "rsync", theirs, times=1.5)
    yield Result("The client's peak memory in those two", "MB", 100, [max(peaks[0])], "rsync", [max(peaks[1])])
    for large in (project, folder / "pulled"):
        shutil.rmtree(large)


def logs(folder: Path) -> Iterator[Result]:
    _empty()
    (project := folder / "talker").mkdir(exist_ok=True)
    peaks = []
    for size in (10**7, 10**9):
        (project / "job.toml").write_text(f'commands = "{{ yes {"x" * 99} || true; }} | head -c {size}"\n')
        tpi("job", "wait", job := tpi("job", "push", project / "job.toml"))
        _with_peak(peaks, "sh", "-c", f"exec {shlex.quote(TPI)} job listen {job} > /dev/null")

    def rate(*command: str) -> float:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
        return size / 1e6 / timed(lambda: subprocess.run(command, check=True, **quiet))

    cat = [*ssh_and_rsync()[0], f"cat /var/lib/tpi/jobs/tpi/{job}/attempts/1/workers/0/log"]
    ours, theirs = in_turns(5, lambda: rate(TPI, "job", "listen", job), lambda: rate(*cat))
    yield Result("Read a log of 1 GB", "MB/s", None, ours, "`ssh cat`", theirs, times=0.5)
    yield Result("The client's peak memory meanwhile", "MB", None, peaks[1:], "With a log of 10 MB", peaks[:1])


def records(folder: Path) -> Iterator[Result]:
    _empty()
    tpi("job", "wait", job := tpi("job", "push", new_project(folder / "one", 1, 1) / "job.toml"))
    _on_cluster(f"{_WHEN_IDLE}; until grep -q {job} /var/lib/tpi/cluster/ledger.jsonl; do sleep 0.1; done")
    states = "cat /var/lib/tpi/jobs/tpi/{}/attempts/1/state.json"
    for count, target in ((1000, 0.5), (10_000, 1)):
        _on_cluster(shlex.join(["python3", "-c", _MULTIPLY, str(count)]))
        cold = timed(tpi, "job", "list")
        assert tpi("job", "list").count("Completed") == count
        ours, theirs = in_turns(7, lambda: timed(tpi, "job", "list"), lambda: timed(_on_cluster, states.format("j-*")))
        yield Result(f"`job list` with {count:,} records", "s", target, ours, "`ssh cat` of their states", theirs)
    yield Result("The same, when 9,000 of them are listed for the first time", "s", None, [cold], "The same", theirs)
    ours, theirs = in_turns(7, lambda: timed(tpi, "job", "info", job), lambda: timed(_on_cluster, states.format(job)))
    yield Result("`job info` among them", "s", 0.4, ours, "`ssh cat` of its state", theirs)


def _on_a_cluster(*parts: Callable[[Path], Iterator[Result]]) -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        for part in parts:
            yield from part(folder)


def push() -> Iterator[Result]:
    return _on_a_cluster(warm, many_files)


def jobs() -> Iterator[Result]:
    return _on_a_cluster(latency, transfers, logs, records)


def start() -> Iterator[Result]:
    with workspace() as folder:
        bare = "import typer\napp = typer.Typer(rich_markup_mode=None)\napp.command()(lambda: None)\napp()\n"
        (folder / "bare.py").write_text(bare)
        ours, theirs = in_turns(
            41, lambda: timed(run, TPI, "--help") * 1e3, lambda: timed(run, sys.executable, "bare.py", "--help") * 1e3
        )
    yield Result("`tpi --help`", "ms", None, ours, "A Typer app of one command, without Rich", theirs, times=1.1)
