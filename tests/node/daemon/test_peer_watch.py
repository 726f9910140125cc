import json
from unittest.mock import Mock

import pytest

from tests.support.records import descriptor
from tpi.formats import layout
from tpi.formats.descriptor import Node
from tpi.node.daemon import peer_watch
from tpi.node.system import firewall, peers


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    paths = {peers: "HOSTS SSH_SETTINGS _ETC_HOSTS", firewall: "PEERS", layout: "PEERS_SEEN DESCRIPTOR"}
    for module, names in paths.items():
        for name in names.split():
            monkeypatch.setattr(module, name, tmp_path / name)
    monkeypatch.setattr(peer_watch.tables, "apply", Mock())
    (tmp_path / "_ETC_HOSTS").write_text("127.0.0.1 localhost")


def cluster(**addresses):
    nodes = [Node(name, "", 22, "", ip=ip, hardware={"ssh_port": 2222}) for name, ip in addresses.items()]
    return descriptor(nodes=nodes, provider="ssh")


def test_a_worker_follows_the_descriptors_addresses(tmp_path):
    watch = peer_watch.PeerWatch("a")
    watch.attend(cluster(a="10.0.0.1", gone="10.0.0.2", moved="10.0.0.3"))
    watch.attend(now := cluster(a="10.0.0.1", moved="10.0.0.4"))
    watch.attend(now)
    hosts = [line.split()[:2] for line in (tmp_path / "_ETC_HOSTS").read_text().splitlines()]
    assert hosts == [["127.0.0.1", "localhost"], ["10.0.0.1", "a"], ["10.0.0.4", "moved"]]
    assert "Host moved\n    HostName 10.0.0.4\n    Port 2222\n" in peers.SSH_SETTINGS.read_text()
    assert json.loads(firewall.PEERS.read_text()) == {"node": "a", "nodes": {"a": "10.0.0.1", "moved": "10.0.0.4"}}
    assert peer_watch.tables.apply.call_count == 2


def test_an_update_waits_only_for_workers_that_are_up_and_behind(monkeypatch, caplog):
    now = cluster(a="10.0.0.1", late="10.0.0.2", dead="10.0.0.3", new="10.0.0.4")
    layout.DESCRIPTOR.write_text(json.dumps(now.to_json()))
    states = {node.name: {"responding": node.name != "dead"} for node in now.nodes}
    monkeypatch.setattr(peer_watch.nodes, "states", lambda: states)
    monkeypatch.setattr(peer_watch.uptime, "is_on", lambda _: True)
    monkeypatch.setattr(peer_watch, "_FOLLOWED_WITHIN", -1)
    peer_watch.PeerWatch("a").attend(now)
    peer_watch.PeerWatch("late").attend(cluster(a="10.0.0.1", late="10.0.0.2", dead="10.0.0.3"))
    peer_watch.await_workers(["a", "late", "dead"])
    assert caplog.messages == ["The new addresses have yet to reach late."]
