"""A create that has other instance types to fall back on."""

import pytest

from tpi.errors import TRY_ANOTHER_TYPE, InstanceTypeUnavailable, TpiError
from tpi.lifecycle import cluster_stacks, updates
from tpi.spec.stack_file import StackFile
from tpi.workspace.folder import Workspace


@pytest.mark.parametrize(
    ("error", "expected"),
    [(InstanceTypeUnavailable(f"Sold out. {TRY_ANOTHER_TYPE}"), ["1xH100", "1xL40S"]), (TpiError("No."), ["1xH100"])],
)
def test_the_next_type_is_tried_only_if_the_first_cannot_be_had(tmp_path, monkeypatch, error, expected):
    workspace, tried, lines = Workspace.create(tmp_path / "gpu"), [], []

    def up(*_):
        tried.append(StackFile(workspace.stack_file("c")).cluster().instance_type)
        raise error

    monkeypatch.setattr(updates, "up", up)
    choices = [{"instance_type": "1xH100"}, {"instance_type": "1xL40S"}]
    with pytest.raises(TpiError, match="`tpi cluster create --name c` tries again"):
        cluster_stacks._bring_up(workspace, "c", choices, lines.append)
    assert tried == expected
    assert lines.count("Sold out.") == len(expected) - 1
