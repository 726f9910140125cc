"""Sampling a worker's use of its node.

It is a process of its own, and no child of the worker: a driver or a disk that hangs it must not hold up the job.
"""

import contextlib
import os
import re
import select
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_nothing
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.runner import memory

EVERY = 2  # Seconds, unless that would take more than its share.
_FIRST_AFTER = 1
_SHARE_OF_A_CORE = 0.003  # For the memory, which may be slow to count, and as much for the rest.
_SAMPLES_A_SECOND = 16  # Of all workers, since each is a write to the state volume.


@contextlib.contextmanager
def running(file: Path, nodes: list[str], rank: int, indexes: list[int], watch: memory.Watch) -> Iterator[None]:
    """`indexes` are those of the worker's GPUs. This must come before the worker adopts orphans."""
    (told, tell), (alive, keep_alive) = os.pipe(), os.pipe()
    if not (parent := os.fork()):
        try:
            if sampler := os.fork():
                os.write(tell, b"%d" % sampler)
            else:
                os.dup2(alive, 0)
                os.dup2(2, 1)
                os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                watch.spare(os.getpid())
                _sample(file, nodes[rank], indexes, watch, max(EVERY, len(nodes) / _SAMPLES_A_SECOND))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(tell)
    os.close(alive)
    os.waitpid(parent, 0)
    watch.spare(int(os.read(told, 16) or 0))
    os.close(told)
    try:
        yield
    finally:
        os.close(keep_alive)


def _goes_on_after(seconds: float) -> bool:
    return not select.select([0], [], [], seconds)[0]


def _sample(file: Path, name: str, indexes: list[int], watch: memory.Watch, every: float) -> None:
    if not _goes_on_after(0.3):  # The job's first command starts first.
        return
    from tpi.node.hardware import gpus, links
    from tpi.node.jobs import metrics
    from tpi.node.rpc import monitoring

    traffic = links.Traffic()
    then, before = time.monotonic(), [watch.cpu_seconds(), *traffic.read()]
    cluster = Descriptor.read(layout.DESCRIPTOR)
    node = cluster.find_node(name)
    reader = None
    with contextlib.suppress(TpiError):
        reader = gpus.of(node.hardware.get("gpu_vendor") if node else None) if indexes else None
    model = re.search(r"^model name\s*: (.*)", read_or_nothing("/proc/cpuinfo"), re.M)
    hardware = monitoring.as_configured(node, cluster.placeholder_gpus) | {"cpu_model": model and model[1]}
    hardware["gpus"] = [{"index": index, **(reader.describe(index) if reader else {})} for index in indexes]
    writer, pause, used, count_at = metrics.Writer(file, hardware), float(_FIRST_AFTER), 0, 0.0

    while _goes_on_after(pause):
        if time.monotonic() >= count_at:
            began, used = time.process_time(), watch.bytes_used()
            count_at = time.monotonic() + (time.process_time() - began) / _SHARE_OF_A_CORE
        began, now, after = time.process_time(), time.monotonic(), [watch.cpu_seconds(), *traffic.read()]
        cores, *rates = (
            None if old is None or new is None else max(0, new - old) / (now - then)
            for old, new in zip(before, after, strict=True)
        )
        of_gpus = [value for n in indexes for value in (reader.read(n) if reader else [None] * len(gpus.READINGS))]
        row = [round(time.time(), 3), *metrics.rounded([now - then, cores, used, *rates, *of_gpus])]
        pause, then, before = max(every, (time.process_time() - began) / _SHARE_OF_A_CORE), now, after
        writer.add(row)
