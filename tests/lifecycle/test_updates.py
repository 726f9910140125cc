"""What becomes of an edit when its update fails, and of the engine's warnings."""

from unittest import mock

import pytest

from tpi.errors import PartlyUpdated, StackLocked, TpiError
from tpi.lifecycle import updates
from tpi.spec.stack_file import CLUSTER, StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


@pytest.fixture
def workspace(tmp_path):
    made = Workspace.create(tmp_path / "gpu")
    made.stack_file("c").write_text("config:\n  tpi:cluster:\n    instance_type: 1xH100\n    nodes: 1\n")
    return made


@pytest.mark.parametrize(
    ("error", "nodes", "runs"),
    [(TpiError("It broke."), 1, 2), (PartlyUpdated("One is off."), 2, 1), (StackLocked("It is taken."), 1, 1)],
)
def test_a_failed_edit_is_undone_unless_it_mostly_worked_or_never_began(workspace, monkeypatch, error, nodes, runs):
    up = mock.Mock(side_effect=[error, None])

    def read(*_):
        return {"c": stacks.Stack("c", True, [{"urn": "u", "type": "t", "outputs": {"runs": up.call_count}}])}

    monkeypatch.setattr(stacks, "read", read)
    monkeypatch.setattr(updates, "up", up)
    file = StackFile(workspace.stack_file("c"))
    file.update(CLUSTER, {"nodes": 2})
    with pytest.raises(type(error)):
        updates.apply(workspace, "c", file, lambda _: None)
    assert (StackFile(file.path).table(CLUSTER)["nodes"], up.call_count) == (nodes, runs)


@pytest.mark.parametrize(("warn", "expected"), [(True, ["c-0 is behind."]), (False, [])])
def test_the_engines_warnings_reach_the_user(workspace, monkeypatch, warn, expected):
    engine, lines = mock.Mock(), []
    engine.update.side_effect = lambda *_, on_warning: on_warning("c-0 is behind.")
    monkeypatch.setattr(updates, "Engine", lambda *_, **__: engine)
    updates.up(workspace, "c", lines.append, warn=warn)
    assert lines == expected
