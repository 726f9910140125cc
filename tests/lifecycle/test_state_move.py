"""Moving stacks to another backend."""

import pytest

from tests.support.backends import record
from tpi.errors import TpiError
from tpi.lifecycle import state_move
from tpi.workspace import backend
from tpi.workspace.folder import Workspace


def test_a_stack_of_the_teams_own_resources_is_copied_too_and_overwrites_none(tmp_path, monkeypatch):
    workspace = Workspace.create(tmp_path / "a")
    state, copied = {"deployment": {"resources": [{"urn": "dns", "type": "aws:route53/zone:Zone", "id": "z"}]}}, []
    monkeypatch.setattr(state_move, "put", lambda *arguments: copied.append(arguments[2]))
    state_move._copy(workspace, "dns", state, "file:///earlier")
    record(backend.folder(workspace), "dns")
    with pytest.raises(TpiError, match="Two stacks are called 'dns'"):
        state_move._copy(workspace, "dns", state, "file:///earlier")
    assert copied == [state]
