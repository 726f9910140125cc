"""A node without Slurm: real hooks, pip, uv and git, and an index of tiny wheels on loopback."""

import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pip
import pytest

from tests.support import wheels
from tests.support.client import REPOSITORY, write_files
from tpi.formats import layout
from tpi.node import interpreters
from tpi.node.environments import job_environment
from tpi.node.hardware import local_disk
from tpi.node.jobs import installed
from tpi.node.jobs.records import Attempt, Record
from tpi.tools import system

MAIN = f"""
import pathlib, sys
sys.path.insert(0, {str(REPOSITORY)!r})
from tpi.formats import layout
from tpi.node.hardware import local_disk
from tpi.node.jobs.records import Record
layout.SCRATCH = pathlib.Path(sys.argv[1])
Record.secrets = property(lambda record: record.folder / "secrets")
from tpi.node.main import main
sys.exit(main(["1", *sys.argv[2:]]))
"""


class Index:
    def __init__(self, folder):
        self.folder, self.requests = folder, []
        requests = self.requests

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def release(self, name, version, *requires):
        write_files(self.folder, {f"{name}/{name}-{version}-py3-none-any.whl": wheels.wheel(name, version, requires)})

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Job:
    """One attempt, which has begun."""

    def __init__(self, node, record, number, commands, env, fresh):
        self.record, self.attempt, self.commands = record, Attempt(record, number), commands
        self.attempt.folder.mkdir(parents=True)
        spec = {"python": None, "commands": commands, "env": env, "roles": {}}
        self.job = {"id": record.id, "spec": spec, "fresh": fresh, "plan": {"image": None}}
        self.scratch = node.disk / local_disk.scratch_name(record.id, str(len(node.jobs) ** 4))
        self.scratch.mkdir()
        made = job_environment.create(self.job, self.attempt, 0, self.scratch, record.work, lambda _: None)
        given = node.variables | {"VIRTUAL_ENV": str(made.prefix)} | env
        variables = job_environment.enter(made, self.job, record.work, given)
        self.process = subprocess.Popen(
            ["bash", "-ec", "\n".join(commands)],
            cwd=record.work,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def end(self, status=0):
        self.log = self.process.communicate(timeout=240)[0]
        print(self.log)
        assert self.process.returncode == status, self.log
        assert "Traceback" not in self.log, self.log
        job_environment.leave(self.job, self.attempt, 0, self.scratch)
        job_environment.give_back(self.scratch)
        local_disk.discard(self.scratch)
        self.packages = installed.of(self.record)["packages"]
        self.last, self.reused = self.log.strip().rpartition("\n")[2], self.log.count("tpi: Reusing")
        return self


class Node:
    def __init__(self, folder, index):
        self.folder, self.disk, self.jobs = folder, folder / "disk", []
        self.disk.mkdir()
        write_files(folder, {"bin/.keep": ""})
        (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
        self.variables = {name: value for name, value in os.environ.items() if name.startswith(("GIT_", "SSL_"))}
        self.variables |= {"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder), "LANG": "C.UTF-8"}
        self.variables |= {"PIP_INDEX_URL": index.url, "UV_DEFAULT_INDEX": index.url, "PIP_RETRIES": "0"}
        self.variables |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_PYTHON_DOWNLOADS": "never"}

    def start(self, *commands, files=None, env=None, secrets=None, fresh=False, rerun_of=None, retry_of=None):
        record = retry_of.record if retry_of else Record(self.folder / f"jobs/ada/j-{len(self.jobs):012}")
        record.work.mkdir(parents=True, exist_ok=True)
        write_files(record.work, files or {})
        if secrets:
            record.secrets.write_text(json.dumps(secrets))
            env = (env or {}) | secrets
        if rerun_of:
            record.pinned.write_text(json.dumps(installed.steps_of([rerun_of.record])))
        self.jobs.append(Job(self, record, 2 if retry_of else 1, list(commands), env or {}, fresh))
        return self.jobs[-1]

    def run(self, *commands, status=0, **options):
        return self.start(*commands, **options).end(status)


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index")
    index.release("dep", "1.0")
    index.release("top", "1.0", "dep")
    yield index
    index.close()


@pytest.fixture
def node(tmp_path, index, monkeypatch):
    if not shutil.which("rsync"):
        system.install(["rsync"], print, "These tests need rsync, as nodes have it.")
    node = Node(tmp_path, index)
    (tmp_path / "seed").mkdir()
    (tmp_path / "seed/pip").symlink_to(Path(pip.__file__).parent)
    command = [sys.executable, "-I", "-c", MAIN, str(node.disk)]
    monkeypatch.setattr(layout, "SCRATCH", node.disk)
    monkeypatch.setattr(layout, "SEED", tmp_path / "seed")
    monkeypatch.setattr(Record, "secrets", property(lambda record: record.folder / "secrets"))
    monkeypatch.setattr(os, "nice", lambda _: None)
    monkeypatch.setattr(interpreters, "own_command", lambda *words: [*command, *map(str, words)])
    yield node
    for job in node.jobs:
        job.process.kill()
