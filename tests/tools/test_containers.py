"""How the container engine is run. A shell stands in for it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import until
from tpi.errors import TpiError
from tpi.tools.containers import Engine

CALL = "import sys; from tpi.tools.containers import Engine; Engine('sh').call('-c', sys.argv[1])"


def test_a_command_that_prints_runs_to_its_end_when_tpi_is_killed(tmp_path):
    script = "kill -9 $PPID; until [ -e gone ]; do sleep 0.05; done; echo out && echo warning >&2 && touch ended"
    assert subprocess.run([sys.executable, "-c", CALL, script], cwd=tmp_path).returncode == -9
    (tmp_path / "gone").touch()
    until((tmp_path / "ended").exists, within=10)


def _engine(tmp_path, script):
    (program := tmp_path / "engine").write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
    program.chmod(0o755)
    return Engine(str(program))


def test_containers_are_created_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("TPI_HOME", str(tmp_path / "home"))
    engine = _engine(tmp_path, 'echo "$1" >> calls; sleep 0.05; echo done >> calls')
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(engine.create, "abcdefgh"))
    assert (tmp_path / "calls").read_text().split() == ["create", "done"] * 8


def test_a_failure_names_the_command_and_not_a_flag_before_it(tmp_path):
    with pytest.raises(TpiError, match="engine create failed: no space"):
        _engine(tmp_path, "echo no space >&2; exit 125").call("--runtime=runc", "create", "image")


@pytest.mark.parametrize(
    ("listing", "error"),
    [
        (lambda engine: engine.names("volume"), "no volume with name theirs found in database: no such volume"),
        (lambda engine: engine.labelled("network", "tpi"), "unable to find network theirs: network not found"),
        (lambda engine: engine.using("volume", "data"), "no container with ID 0f1e found: no such container"),
        (lambda engine: list(engine.powered("tpi")), "container 0f1e: container has already been removed"),
    ],
)
def test_a_listing_outlasts_the_removal_of_an_entry_by_someone_else(tmp_path, listing, error):
    engine = _engine(tmp_path, f"mkdir once 2>/dev/null && echo 'Error: {error}' >&2 && exit 125; echo ours")
    assert listing(engine) == ["ours"]


def test_an_engine_that_is_down_is_asked_once_and_lists_nothing(tmp_path):
    engine = _engine(tmp_path, "echo asked >> calls; echo connect: no such file or directory >&2; exit 125")
    with pytest.raises(TpiError, match="no such file"):
        engine.names("volume")
    assert (tmp_path / "calls").read_text() == "asked\n"
