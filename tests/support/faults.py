"""What goes wrong in the soak test: clients that are killed, and what befalls their cluster."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time

from tests.support.client import until, write_files
from tpi.formats import layout
from tpi.tools.containers import Engine

# Podman 4.3 takes `size` for a quota of its own.
_SMALL_VOLUMES = """#!/bin/sh
case "$*" in "volume create"*tpi.cluster=*)
  shift 2; set -- volume create --opt=type=tmpfs --opt=device=tmpfs --opt=o=nr_blocks={pages} "$@"
esac
exec {engine} "$@"
"""


def with_a_small_disk(client, mebibytes):
    """The clusters that this client makes have a state volume that can be filled without filling the host's disk."""
    program, folder = Engine.default().program, client.home / "bin"
    write_files(
        folder, {program: _SMALL_VOLUMES.format(pages=mebibytes * 256, engine=shlex.quote(shutil.which(program)))}
    )
    (folder / program).chmod(0o755)
    return client.but(PATH=f"{folder}{os.pathsep}{os.environ['PATH']}")


def killed_after(seconds, client, *arguments, children=False):
    """The exit status, output and errors of a command that gets SIGKILL unless it has ended by then."""
    process = client.start(*arguments, text=True)
    try:
        out, err = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        others = client.run(["pgrep", "-P", process.pid], status=None).out.split() if children else []
        process.kill()
        for pid in others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        out, err = process.communicate()
    assert "has a bug" not in err, err
    assert "Traceback" not in err, err
    return process.returncode, out, err


def see_through(client, verb, cluster, rng, within, kills):
    """Kill `create` or `destroy`, with or without Pulumi, and then run it again as a user would."""
    command = ("cluster", verb, *["--name"] * (verb == "create"), cluster, "--no-input")
    for _ in range(kills):
        killed_after(rng.uniform(0, within), client, *command, children=rng.random() < 0.5)

    def is_done():
        done = client(*command, status=None)
        assert not done.returncode or "exists" in done.err or "Another update" in done.err, done.err
        return "Another update" not in done.err

    until(is_done, 180, pause=1)
    assert client.json("cluster", "info", cluster)["status"] == ("RUNNING" if verb == "create" else "DESTROYED")


class Faults:
    """Each lasts some seconds, and is then put right as an outage would be: tpi is told nothing."""

    KINDS = ("connections", "worker", "controller", "login_node", "s3_server", "full_disk")

    def __init__(self, operator, cluster, buckets, rng):
        self._machines, self._cluster, self._rng = operator.machines(cluster), cluster, rng
        self._call = self._machines.engine.call
        found = (each for each in operator.identities() if each.get("storage") in buckets)
        self._servers = sorted(f"tpi-{each['uuid'][:8]}-{each['storage']}" for each in found)
        self.history = []

    def as_root(self, node, script):
        return self._call("exec", self._machines.name(f"{self._cluster}-{node}"), "sh", "-c", script)

    def inflict(self, kind):
        self.history.append(entry := [kind, time.time(), float("inf")])
        getattr(self, f"_{kind}")()
        entry[2] = time.time()

    def _pause(self):
        time.sleep(self._rng.uniform(2, 10))

    def _cycle(self, container):
        self._call(*self._rng.choice([("kill",), ("stop", "-t", "20")]), container)
        self._pause()
        self._call("start", container)

    def _connections(self):
        for _ in range(5):
            self.as_root("jumphost", "pkill -KILL -f '^sshd[a-z-]*: [a-z]+(@| .priv)' || true")
            time.sleep(self._rng.uniform(0, 2))

    def _worker(self):
        self._cycle(self._machines.name(f"{self._cluster}-{self._rng.randrange(2)}"))

    def _controller(self):
        self.as_root("jumphost", "pkill -KILL -x slurmctld || true")

    def _login_node(self):
        self._cycle(self._machines.name(f"{self._cluster}-jumphost"))

    def _s3_server(self):
        for server in self._servers:
            self._cycle(server)

    def _full_disk(self):
        filler = layout.STATE / "filler"
        fill = f"while :; do cat /dev/zero >> {filler}; sleep 0.2; done 2>/dev/null"
        self.as_root("jumphost", f"timeout {self._rng.randint(8, 16)} sh -c '{fill}'; rm {filler}")
