"""Going through the list of teardowns, after another command."""

from types import SimpleNamespace

from tpi import providers
from tpi.clusters import known, pending_teardowns
from tpi.errors import NoCredentials
from tpi.formats.descriptor import Descriptor, Node
from tpi.lifecycle import teardown_cleanup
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
