"""What the engine reports becomes steps, warnings and classes of error. A script stands in for `pulumi`."""

import json

import pytest

from tpi.errors import REST_IS_UPDATED, TRY_ANOTHER_TYPE, InstanceTypeUnavailable, PartlyUpdated, StackLocked, TpiError
from tpi.workspace import shell
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace


def diagnostic(severity, message, resource_type=None):
    urn = {"urn": f"urn:pulumi:c::tpi::tpi:index:GpuCluster${resource_type}::c"} if resource_type else {}
    return {"diagnosticEvent": {"severity": severity, "message": f"<{{%reset%}}>{message}<{{%reset%}}>\n", **urn}}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def update(tmp_path, monkeypatch, warnings):
    program = tmp_path / "pulumi"
    monkeypatch.setattr(shell.pulumi, "require", lambda: program)

    def run(*events, status=0, stderr=""):
        (tmp_path / "events").write_text("not JSON\n" + "".join(json.dumps(event) + "\n" for event in events))
        program.write_text(f"#!/bin/sh\ncat {tmp_path}/events; echo '{stderr}' >&2; exit {status}\n")
        program.chmod(0o755)
        engine = Engine(Workspace.create(tmp_path / "gpu"), explain=lambda text: "Plainly." if "Odd" in text else None)
        engine.update("up", "c", lambda *_: None, on_warning=warnings.append)

    return run


def test_only_tpis_own_warnings_are_shown_and_each_once(update, warnings):
    behind = diagnostic("warning", "c-0 is behind.", "tpi:index:ClusterConfig")
    update(behind, diagnostic("warning", "Deprecated.", "aws:ec2/eip:Eip"), diagnostic("warning", "From PATH."), behind)
    assert warnings == ["c-0 is behind."]


@pytest.mark.parametrize(
    ("message", "kind", "shown"),
    [
        (f"It did not reach c-1. {REST_IS_UPDATED}", PartlyUpdated, "It did not reach c-1."),
        (f"None is left. {TRY_ANOTHER_TYPE}", InstanceTypeUnavailable, "None is left."),
        ("OddCode: 500", TpiError, "Plainly."),
    ],
)
def test_an_error_gets_its_class_back(update, message, kind, shown):
    with pytest.raises(TpiError) as raised:
        update(diagnostic("error", message), diagnostic("error", "update failed"), status=1)
    assert raised.type is kind
    assert str(raised.value).startswith(shown)


def test_a_lock_has_a_class(update):
    with pytest.raises(StackLocked, match="Another update of 'c'"):
        update(status=1, stderr="error: the stack is currently locked by 1 lock(s)")


def test_a_missed_node_is_not_told_of_twice(update, warnings):
    missed = diagnostic("warning", "NOT updated. Cannot reach c-1.", "tpi:index:NodeConfig")
    with pytest.raises(PartlyUpdated):
        update(missed, diagnostic("error", f"{REST_IS_UPDATED}\nCannot reach c-1."), status=1)
    assert not warnings
