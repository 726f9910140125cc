"""The Python API in a real Jupyter kernel, which has a running event loop, no terminal and only text for output."""

import contextlib
import csv
import subprocess
import sys

import pytest

from tests.support.client import job_file, write_files
from tests.support.manual import blocks

CHILDREN = """
import glob, os
print([open(path).read() for path in glob.glob("/proc/self/task/*/children") if open(path).read()])
"""


class Notebook:
    def __init__(self, manager, connection):
        self._manager, self._connection = manager, connection

    def run(self, code, raises=None, interrupt_at=None):
        """What a cell prints on standard output, and its error's text. `interrupt_at` is a text in the first."""
        printed = []

        def show(message):
            if message["msg_type"] == "stream" and message["content"]["name"] == "stdout":
                printed.append(message["content"]["text"])
                if interrupt_at and interrupt_at in printed[-1]:
                    self._manager.interrupt_kernel()

        options = {"output_hook": show, "allow_stdin": False, "stop_on_error": False, "timeout": 240}
        reply = self._connection.execute_interactive(code, **options)["content"]
        assert reply.get("ename") == raises, "\n".join(reply.get("traceback", printed))
        return "".join(printed) + reply.get("evalue", "")


@contextlib.contextmanager
def notebook(client, folder):
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import KernelManager

    manager = KernelManager()
    manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
    manager.start_kernel(cwd=folder, env=client.env | {"IPYTHONDIR": str(client.home)}, stdin=subprocess.DEVNULL)
    connection = manager.client()
    try:
        connection.start_channels()
        connection.wait_for_ready(timeout=120)
        yield Notebook(manager, connection)
    finally:
        connection.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def folder(tpi, tmp_path):
    """In the workspace, as the kernel's folder must be for it to find the cluster."""
    return tpi.cwd / tmp_path.name


def test_the_manual_runs_as_it_is_written(tpi, folder):
    job_file(folder, ['echo "rate $LR" | tee result'], "train.tp.toml", outputs=["result"], ignore=["runs/"])
    with notebook(tpi, folder) as kernel:
        first, second, swept, failed = map(kernel.run, blocks("docs/python.md", "python"))
        assert kernel.run(CHILDREN) == "[]\n"
    assert first.startswith("rate 0.0003\n<Job j-")
    assert first.endswith("on 'main', last seen Completed> ['result']\n")
    assert (folder / "runs/first/result").read_text() == "rate 0.0003\n"
    assert second.startswith("rate 0.0003\nmain-")
    assert swept.startswith("0.001 ['rate 0.001']\n0.0001 ['rate 0.0001']\nj-")
    with next(folder.glob("runs/rates/s-*.csv")).open() as index:
        results = {row["LR"]: folder / "runs/rates" / row["folder"] / "result" for row in csv.DictReader(index)}
    assert {rate: file.read_text() for rate, file in results.items()} == {
        rate: f"rate {rate}\n" for rate in ("0.001", "0.0001")
    }
    assert failed == "Error 3\n"


@pytest.mark.slow
def test_an_interrupt_or_a_timeout_only_detaches(tpi, folder):
    job_file(folder, ["echo begun", "sleep 600"], gpus=0)
    with notebook(tpi, folder) as kernel:
        kernel.run("import asyncio; from tpi import api; job = api.push('job.toml')")
        for cell in ("job.wait(log=True)", "for line in job.logs(): print(line, flush=True)"):
            kernel.run(cell, raises="KeyboardInterrupt", interrupt_at="begun")
            assert kernel.run(CHILDREN) == "[]\n"
        assert "has not been canceled" in kernel.run("await asyncio.to_thread(job.wait, 0.5)", raises="Timeout")
        assert kernel.run(CHILDREN + "print(job.status(), job.cancel(grace=0))") == "[]\nRunning True\n"
        assert "ended as Canceled" in kernel.run("job.wait()", raises="JobFailed")


@pytest.mark.slow
def test_a_cluster_for_one_job_takes_consent_and_is_gone_after_the_wait(operator):
    folder = write_files(operator.cwd / "project", {"main.py": "print('trained')"})
    with notebook(operator, folder) as kernel:
        refusal = kernel.run("from tpi import api; api.push(instance_type='1xH100')", raises="ConsentNeeded")
        assert "Cost for" in refusal
        assert operator.json("cluster", "list", "--all") == operator.json("storage", "list") == []
        assert kernel.run("job = api.push(instance_type='1xH100', consent=True).wait(log=True)") == "trained\n"
        assert operator.json("cluster", "list") == []
        assert kernel.run("print(*job.logs())") == "trained\n"
