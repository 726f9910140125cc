"""A bucket's mount beside rclone's own, both on this machine's kernel and an S3 server on loopback. Needs root."""

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.bench import Result, in_turns, timed
from tests.support import processes
from tests.support.buckets import Node, Server, with_node_programs
from tests.support.client import until

LARGE, SMALL, READERS = 256 << 20, 100_000, 8
_names = itertools.count()


def _read(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


def _read_all(names: list[str], top: Path) -> None:
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(_read, (top / name for name in names)))


def _write(top: Path, stored: Path) -> None:
    with (top / (name := f"written-{next(_names)}")).open("wb") as file:
        for _ in range(LARGE >> 20):
            file.write(bytes(1 << 20))
    while not (stored / name).exists():
        time.sleep(0.02)


def mount() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        server, stored = Server(Path(name, "server")), Path(name, "server/models")
        small, parts = [f"small/{number}" for number in range(500)], [f"part-{number}" for number in range(READERS)]
        (stored / "small").mkdir()
        for key, size in {"large": LARGE, **dict.fromkeys(small, SMALL), **dict.fromkeys(parts, LARGE // 8)}.items():
            (stored / key).write_bytes(os.urandom(size))
        ours, theirs = Node(Path(name, "ours"), server, settle=0.5), Node(Path(name, "theirs"), server)
        flags = ["--use-server-modtime", "--dir-cache-time=2s", "--vfs-cache-mode=writes", "--vfs-write-back=0s"]
        flags += [f"--config={theirs.home}/rclone.conf", f"--cache-dir={theirs.cache}", "--quiet"]
        server.start()
        ours.start()
        command = ["rclone", "mount", "models:models", theirs.path, *flags]
        theirs.process = processes.Process(command, env=with_node_programs())

        def rate(amount: float, action: Callable[[Path], None], node: Node) -> float:
            until(lambda: not any(ours.cache.glob("unsent/*")))
            return amount / timed(action, node.path)

        try:
            until(lambda: os.path.ismount(theirs.path))
            for measure, unit, amount, action in (
                ("Read a file of 256 MiB", "MB/s", LARGE / 1e6, partial(_read_all, ["large"])),
                ("Read 8 files of 32 MiB at once", "MB/s", LARGE / 1e6, partial(_read_all, parts)),
                ("Read 500 files of 100 kB, 8 at once", "files/s", len(small), partial(_read_all, small)),
                ("Write 256 MiB, until the bucket has it", "MB/s", LARGE / 1e6, partial(_write, stored=stored)),
            ):
                samples = in_turns(5, *(partial(rate, amount, action, node) for node in (ours, theirs)))
                yield Result(measure, unit, None, samples[0], "`rclone mount`", samples[1])
        finally:
            for each in (ours, theirs, server):
                each.stop()
