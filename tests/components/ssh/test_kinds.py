from tpi.components.ssh import kinds
from tpi.deploys import claim


def test_a_node_whose_host_changes_gives_the_old_machine_back(monkeypatch):
    runs = []
    monkeypatch.setattr(
        kinds, "run", lambda _, path, script, claimed=True: runs.append((path[-1]["address"], claimed, script)) or "now"
    )
    login = {"name": "c-jumphost", "address": "door", "port": 22}

    def on(address):
        return {"cluster": "c", "uuid": "u", "first_admins": [], "path": [login, {"address": address, "port": 22}]}

    state = on("old") | {"instance": "then"}
    assert kinds.Machine().update(state, on("old")) == state
    assert kinds.Machine().update(state, on("new"))["instance"] == "now"
    assert [run[:2] for run in runs] == [("old", True), ("new", False)]
    assert runs[0][2] == claim.give_back("u", login=False)
