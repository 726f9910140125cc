"""The `kubernetes` provider, on the tests' Kubernetes of one machine."""

import contextlib
import os
import random
import statistics
import sys
import time
from collections.abc import Iterator

from benchmarks.bench import TPI, Result, run, timed, tpi, workspace
from benchmarks.jobs import REPEATS, new_project, until_first_line
from tests.support.client import new_key
from tests.support.kubernetes import cluster

CREATES = 3
_DEFAULTS = """\
defaults:
  kubernetes: {storage_class: shared, cpus: 0.3, memory: 2, jumphost: {cpus: 0.1, memory: 1}}
"""


def pods() -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        with contextlib.redirect_stdout(sys.stderr):
            kubernetes = stack.enter_context(cluster.running())
        folder = stack.enter_context(workspace())
        new_key(folder / "key")
        (folder / "tpi.yaml").write_text(_DEFAULTS)
        os.environ |= kubernetes.account("operator") | {"TPI_SSH_KEY": str(folder / "key")}
        inside = [*kubernetes.inside, TPI, "--no-input"]
        create = ["cluster", "create", "2xH100", "-n", "2", "--name"]

        creating: tuple[list[float], list[float]] = ([], [])
        for repeat in range(CREATES):
            if repeat:
                run(*inside, "cluster", "destroy", "pods")
                tpi("cluster", "destroy", "bench")
            creating[0].append(
                timed(run, *inside, *create, "pods", "--provider=kubernetes", f"--image={cluster.IMAGE}")
            )
            creating[1].append(timed(tpi, *create, "bench"))

        project, rng = new_project(folder / "project", 1000, 4096), random.Random(0)
        push = ["job", "push", f"{project}/job.toml", "--listen"]
        pushing: tuple[list[float], list[float]] = ([], [])
        for repeat in range(REPEATS + 1):
            for command, times in zip(([*inside, *push, "pods"], [TPI, *push, "bench"]), pushing, strict=True):
                time.sleep(1 + rng.random())
                (project / "0/0").write_text(f"edit {rng.random()}")
                times += [until_first_line(command)] * (repeat > 0)
        run(*inside, "cluster", "destroy", "pods")
    yield Result("Three pods ready for jobs, from a present image", "s", 60, creating[0], "`local`", creating[1])
    target = round(1.5 * statistics.median(pushing[1]), 2)
    yield Result("Warm push through `kubectl exec` to first log line", "s", target, pushing[0], "`local`", pushing[1])
