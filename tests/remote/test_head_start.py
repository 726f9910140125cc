import os

import pytest

from tpi import paths
from tpi.remote import head_start


@pytest.fixture(autouse=True)
def ssh(tmp_path, monkeypatch):
    """An ssh that says how it was started, and then waits."""
    (tmp_path / "ssh").write_text('#!/bin/sh\necho "$@"\nexec cat\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TPI_HOME", str(tmp_path / "home"))
    paths.state("ssh")
    yield
    head_start._drop_guess()


def arguments_of(command):
    process, stdin, stdout, stderr = head_start.start(command)
    os.close(stdin)
    with process, stderr, open(stdout) as output:
        return output.read().strip()


def test_a_right_guess_is_used_once_and_a_wrong_one_never():
    head_start.remember(["ssh", "main", "push"])
    head_start.guess("push")
    assert arguments_of(["ssh", "other", "push"]) == "other push"
    assert arguments_of(["ssh", "main", "push"]) == "-oControlMaster=no -oProxyCommand=false main push"
    assert arguments_of(["ssh", "main", "push"]) == "main push"


def test_a_guess_that_has_ended_is_passed_over():
    head_start.remember(["ssh", "main", "push"])
    head_start.guess("push")
    (guessed,) = head_start._ahead.values()
    guessed.process.kill()
    guessed.process.wait()
    assert arguments_of(["ssh", "main", "push"]) == "main push"


@pytest.mark.parametrize("content", [None, b"", b"\xff\0"])
def test_with_no_last_push_nothing_is_started(content):
    if content is not None:
        (paths.state("ssh") / "last-push").write_bytes(content)
    head_start.guess("push")
    assert not head_start._ahead


def test_a_pull_is_guessed_to_go_where_the_last_push_went():
    head_start.remember(["ssh", "main", "tpi-node 1 push"])
    head_start.guess("outputs")
    assert arguments_of(["ssh", "main", "tpi-node 1 outputs"]).startswith("-oControlMaster=no")
