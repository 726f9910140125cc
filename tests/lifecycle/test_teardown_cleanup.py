"""Going through the list of teardowns, after another command."""

from types import SimpleNamespace

import pytest

from tpi import providers
from tpi.clusters import known, pending_teardowns
from tpi.errors import NoCredentials
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.resource_types import IDENTITY
from tpi.lifecycle import cost_estimate, teardown_cleanup
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


def test_a_cluster_that_cannot_be_asked_stays_listed_and_holds_up_no_other(tmp_path, monkeypatch, caplog):
    workspace, reminded = Workspace.create(tmp_path / "gpu"), []
    for name in ("denied", "gone", "stopped"):
        cluster = Descriptor(name, name, "local", [Node(f"{name}-0", "", 22, "")])
        pending_teardowns.watch(cluster, workspace)
        if name != "gone":
            known.save(cluster, workspace)

    def machines_of(cluster):
        if cluster.id == "denied":
            raise NoCredentials("Sign in.")
        return SimpleNamespace(running=lambda: {cluster.login.name: False})

    monkeypatch.setattr(providers, "machines_of", machines_of)
    monkeypatch.setattr(teardown_cleanup, "_remind", lambda _, cluster, say: reminded.append(cluster.id))
    teardown_cleanup.clean_up(print)
    assert (reminded, pending_teardowns.watched()) == (["stopped"], ["denied", "stopped"])
    assert "Sign in." in caplog.text


@pytest.mark.parametrize("is_under_way", [False, True])
def test_a_cluster_stays_listed_until_its_destroy_has_finished(tmp_path, monkeypatch, is_under_way):
    workspace, said = Workspace.create(tmp_path / "gpu"), []
    pending_teardowns.watch(Descriptor("train", "1234", "aws", [Node("train-0", "", 22, "")]), workspace)
    left = [{"type": IDENTITY, "outputs": {"uuid": "1234"}}]
    monkeypatch.setattr(stacks, "read", lambda _: {"train": stacks.Stack("train", True, left, updating=is_under_way)})
    monkeypatch.setattr(cost_estimate, "still_billing", lambda _: "\nStill billing:\n  1 public IP")
    reminder = (
        "'train' is only partly destroyed. `tpi cluster destroy train` tries again.\nStill billing:\n  1 public IP"
    )

    teardown_cleanup.clean_up(said.append)
    assert (said, pending_teardowns.watched()) == ([] if is_under_way else [reminder], ["1234"])

    left.clear()
    teardown_cleanup.clean_up(said.append)
    assert pending_teardowns.watched() == []
