"""Pulumi's locks."""

import os

import pytest

from tests.support.backends import record
from tpi.errors import TpiError
from tpi.workspace import backend, locks, stacks


def test_a_move_takes_pulumis_lock_and_respects_it(workspace):
    url = record(folder := backend.folder(workspace), "dev")
    with locks.held(workspace, url, "dev"):
        assert stacks.read(workspace)["dev"].updating
        with pytest.raises(TpiError, match="An update of 'dev' is running"), locks.held(workspace, url, "dev"):
            pass
    assert os.listdir(folder / ".pulumi/locks/organization/tpi/dev") == []
