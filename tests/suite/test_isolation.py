"""One failure neither fails nor hangs another test."""

import sys
from pathlib import Path

import pytest

from tests.support.client import REPOSITORY, until, write_files
from tests.support.processes import run

SHARED = """
import pytest

@pytest.fixture(scope="session")
def cluster():
    return []

@pytest.fixture
def untidy(cluster):
    yield
    cluster.append("job")
    raise RuntimeError
"""
INDEPENDENT = """
import os
from tests.support import client

def test_fails(cluster, tmp_path):
    cluster.append("job")
    os.environ["LEFT"] = str(client.Client(tmp_path, program="sleep").start("600").pid)
    assert False

def test_gets_a_new_cluster(cluster):
    assert not cluster
    assert not os.path.exists(f"/proc/{os.environ['LEFT']}")
    cluster.append("harmless")

def test_shares_it(cluster, untidy):
    assert cluster == ["harmless"]

def test_gets_another(cluster):
    assert not cluster
"""
IN_ORDER = """
import pytest
pytestmark = pytest.mark.in_order

def test_creates():
    assert False

def test_edits():
    pass
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_command_is_ended_at_its_limit_with_all_that_it_started(tmp_path):
    script = "trap '' TERM; (sleep 600 & echo $!); setsid sleep 600 & echo $! $$; wait"
    with pytest.raises(AssertionError, match="was killed after 2 s") as failure:
        run("sh", "-c", script, within=2)
    pids = " ".join(str(failure.value).splitlines()[1:3]).split()
    assert len(pids) == 3
    until(lambda: not any(map(is_alive, pids)))


def test_a_child_that_keeps_the_output_open_is_not_waited_for():
    child = run("sh", "-c", "sleep 600 & echo $!").out.strip()
    assert is_alive(child)
    run("kill", child)


def test_what_a_failed_test_shared_is_made_again_and_what_continues_from_it_is_skipped(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    settings = f"[pytest]\npythonpath = {REPOSITORY}\ntimeout = 60\nmarkers = in_order"
    write_files(
        tmp_path, {"pytest.ini": settings, "conftest.py": SHARED, "test_a.py": INDEPENDENT, "test_b.py": IN_ORDER}
    )
    done = run(sys.executable, "-m", "pytest", "-p", "tests.support.isolation", "-v", cwd=tmp_path, status=1)
    results = [line.partition("::")[2].split()[:2] for line in done.out.splitlines() if line.endswith("%]")]
    assert results == [
        ["test_fails", "FAILED"],
        ["test_gets_a_new_cluster", "PASSED"],
        ["test_shares_it", "PASSED"],
        ["test_shares_it", "ERROR"],
        ["test_gets_another", "PASSED"],
        ["test_creates", "FAILED"],
        ["test_edits", "SKIPPED"],
    ]
