"""Making, changing and listing clusters."""

import contextlib
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.bench import Result, in_turns, report, run, timed, tpi, workspace
from tpi.providers import node_image
from tpi.providers.local import boot
from tpi.tools.containers import Engine
from tpi.workspace import backend, shell
from tpi.workspace.engine import Engine as Pulumi
from tpi.workspace.folder import Workspace

REPEATS = 3
_UP = ("up", "--yes", "--skip-preview", "--stack", "bench")
_BOOTED = "until systemctl is-system-running --wait 2>/dev/null | grep -qE 'running|degraded'; do sleep 0.05; done"


@contextlib.contextmanager
def bare_containers(count: int) -> Iterator[list[str]]:
    """The same containers as a cluster's, with no Pulumi, SSH, users or Slurm. They are not started."""
    engine = Engine.default()
    flags = [*engine.runner("create"), *boot.container_flags(engine), node_image.name(), *boot.ENTRY]
    names = [engine.call(*flags) for _ in range(count)]
    try:
        yield names
    finally:
        engine.call("rm", "--force", *names)


def boot_by_hand(names: list[str]) -> None:
    program = Engine.default().program
    run(program, "start", *names)
    for name in names:
        run(program, "exec", name, "sh", "-c", _BOOTED)


def create() -> Iterator[Result]:
    ours, by_hand = [], []
    with workspace():
        for _ in range(REPEATS):
            ours.append(timed(tpi, "cluster", "create", "2xH100", "-n", "2", "--name", "bench"))
            tpi("cluster", "destroy", "bench")
            with bare_containers(3) as names:
                by_hand.append(timed(boot_by_hand, names))
    yield Result("Create three nodes", "s", 20, ours, "booting three unconfigured containers", by_hand)


def _trivial(folder: Path) -> Callable[[], float]:
    """`pulumi up` of a Python project that has two components, and so needs no provider."""
    (project := folder / "trivial").mkdir()
    (project / "Pulumi.yaml").write_text("name: trivial\nruntime: python\n")
    (project / "__main__.py").write_text("import pulumi\nfor n in 'ab': pulumi.ComponentResource('a:b:C', n)\n")
    variables = shell.environment(Workspace(folder)) | {backend.VARIABLE: project.as_uri()}

    def pulumi(*arguments: str) -> None:
        subprocess.run(["pulumi", *arguments], cwd=project, env=variables, check=True, capture_output=True)

    pulumi("stack", "init", "bench")
    pulumi(*_UP)
    return lambda: timed(pulumi, *_UP)


def scale() -> Iterator[Result]:
    def add_one(workers: int) -> float:
        elapsed = timed(tpi, "cluster", "edit", "bench", "-n", str(workers + 1))
        tpi("cluster", "edit", "bench", "-n", str(workers))
        return elapsed

    per_node, adding = {}, {}
    with workspace() as folder:
        for workers in (2, 32):
            elapsed = timed(tpi, "cluster", "create", "2xH100", "-n", str(workers), "--name", "bench")
            per_node[workers] = [elapsed / (workers + 1)]
            if workers == 2:
                ours, theirs = in_turns(9, lambda: timed(Pulumi(Workspace(folder)).call, *_UP), _trivial(folder))
                yield Result(
                    "`pulumi up` with no change, 3 nodes", "s", None, ours, "Two trivial resources", theirs, 1.5
                )
            adding[workers] = [add_one(workers) for _ in range(REPEATS)]
            tpi("cluster", "destroy", "bench")
    yield Result("Create 32 workers: for each node", "s", None, per_node[32], "With 3 nodes", per_node[2], times=1)
    yield Result("Add one worker to 32", "s", None, adding[32], "To 2", adding[2], times=1.3)


def lifecycle() -> Iterator[Result]:
    attaching, updating, starting, booting = dict[str, list[float]](shared=[], object=[]), [], [], []
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        for kind in attaching:
            tpi("storage", "create", "1", "--type", kind, "--name", kind)
        pulumi = Pulumi(Workspace(folder))
        for _ in range(REPEATS):
            for kind, samples in attaching.items():
                samples.append(timed(tpi, "cluster", "attach", "bench", kind))
                tpi("cluster", "detach", "bench", kind)
            updating.append(timed(pulumi.call, *_UP))
            tpi("cluster", "stop", "bench")
            starting.append(timed(tpi, "cluster", "start", "bench"))
            with bare_containers(3) as names:
                booting.append(timed(boot_by_hand, names))
    for kind, noun in (("shared", "volume"), ("object", "bucket")):
        yield Result(
            f"Attach a {noun} to three nodes", "s", 15, attaching[kind], "a `pulumi up` with no change", updating
        )
    yield Result("Start three stopped nodes", "s", 15, starting, "booting three unconfigured containers", booting)


def listing() -> Iterator[Result]:
    """The 50 are copies of one real cluster's file and state, and so share its containers."""
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "-n", "2", "--name", "bench")
        here = Workspace(folder)
        (state,) = (backend.folder(here) or folder).glob(".pulumi/stacks/tpi/bench.json")
        copies = [
            shutil.copy(file, file.with_name(file.name.replace("bench", f"copy{number}")))
            for number in range(49)
            for file in (state, here.stack_file("bench"))
        ]
        try:
            assert [cluster["status"] for cluster in report("cluster", "list")] == ["RUNNING"] * 50
            ours = [timed(tpi, "cluster", "list") for _ in range(7)]
            theirs = [timed(Pulumi(here).call, "stack", "ls") for _ in range(7)]
        finally:
            for copy in copies:
                copy.unlink()
    yield Result("List 50 clusters", "s", 1, ours, "`pulumi stack ls`, which has no status", theirs)
