import os
from unittest.mock import Mock

import pytest

from tests.support.records import descriptor
from tpi.formats import layout, slurm_nodes
from tpi.node import slurm
from tpi.node.daemon import slurm_nodes as watches
from tpi.node.slurm import membership, nodes


@pytest.fixture
def login(tmp_path, monkeypatch):
    """A login node whose controller has started. `looks` gives how often Slurm was then wholly put right."""
    for module, name in ((slurm_nodes, "LOADED"), (slurm_nodes, "REGISTER"), (layout, "STOPPING")):
        monkeypatch.setattr(module, name, tmp_path / name)
    monkeypatch.setattr(slurm_nodes, "FORMER_GROUPS", tmp_path / "former")
    slurm_nodes.FORMER_GROUPS.write_text('PartitionName=gone Nodes="" State=INACTIVE Hidden=YES\n')
    slurm_nodes.LOADED.touch()
    seen, watch = Mock(found="", loaded="", partition="up", nodes={}, sleeps=True), watches.MembershipWatch()

    def apply(*, may_restart):
        if may_restart and seen.found != seen.loaded:
            seen.loaded = seen.found
            os.utime(slurm_nodes.LOADED, (2, 2))
        return may_restart and seen.apply()

    monkeypatch.setattr(membership, "apply", apply)
    monkeypatch.setattr(membership, "read_workers", lambda: {"sleeps": seen.sleeps})
    monkeypatch.setattr(membership, "wanted_topology", lambda _: seen.found)
    monkeypatch.setattr(membership, "current_topology", lambda: seen.loaded)
    monkeypatch.setattr(nodes, "details", lambda: seen.nodes)
    monkeypatch.setattr(slurm, "call", lambda *_, **__: f"main up\nother {seen.partition}\ngone inact\n")
    monkeypatch.setattr(watches.uptime, "is_on", lambda node: node == "on")

    def looks():
        seen.apply.reset_mock()
        for _ in range(4):
            watch.attend(descriptor())
        return seen.apply.call_count

    seen.looks = looks
    return seen


def test_slurm_is_put_right_once_after_each_start_and_a_node_that_is_on_is_asked_to_register(login):
    assert (login.looks(), login.looks()) == (1, 0)
    os.utime(slurm_nodes.LOADED, (1, 1))
    login.nodes = {name: nodes.Details({"IDLE", "POWERED_DOWN"}, 0, "") for name in ("on", "off")}
    assert login.looks() == 1
    assert os.listdir(slurm_nodes.REGISTER) == ["on"]


def test_where_no_worker_sleeps_one_that_is_taken_for_off_is_asked_as_soon_as_its_daemon_runs(login, monkeypatch):
    login.sleeps, login.nodes = False, {"late": nodes.Details({"IDLE", "POWERED_DOWN"}, 0, "")}
    login.looks()
    monkeypatch.setattr(watches.uptime, "is_on", lambda _: True)
    login.looks()
    assert os.listdir(slurm_nodes.REGISTER) == ["late"]
    login.nodes = {"late": nodes.Details({"IDLE"}, 0, "")}
    assert (login.looks(), login.looks()) == (1, 0)


def test_a_node_that_may_be_registering_is_not_marked_as_silent_a_second_time(monkeypatch):
    off = {"IDLE", "CLOUD", "POWERED_DOWN"}
    present = {"new": nodes.Details(off, 0, ""), "marked": nodes.Details(off | {"NOT_RESPONDING"}, 0, "")}
    monkeypatch.setattr(nodes, "details", lambda: present)
    monkeypatch.setattr(slurm, "update_nodes", update := Mock())
    membership._settle({"nodes": {"new": {}, "marked": {}}, "sleeps": False})
    update.assert_called_once_with(["new"], "State=NoResp")


def test_a_new_topology_waits_for_a_partition_that_is_down_and_a_waking_node_and_is_not_applied_twice(login):
    login.looks()
    login.found, login.partition = "SwitchName=a", "down"
    assert login.looks() == 0
    login.partition, login.nodes = "up", {"a": nodes.Details({"POWERING_UP"}, 0, "")}
    assert login.looks() == 0
    login.nodes = {}
    assert login.looks() == 1
    login.found = "SwitchName=b"
    assert login.looks() == 0


def test_what_is_still_to_do_after_a_start_waits_for_a_partition_that_is_down_too(login):
    login.partition = "down"
    assert login.looks() == 0
    login.partition = "up"
    assert login.looks() == 1
