"""Waiting for workers after a start."""

from types import SimpleNamespace

import pytest

from tpi import providers
from tpi.clusters import activity, readiness
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor, Node

NODES = [Node("c-jumphost", "", 22, "", worker=False), Node("c-0", "", 22, ""), Node("c-1", "", 22, "")]
IDLE = {"state": "idle", "responding": True, "asleep": False, "waking": False}


@pytest.fixture(autouse=True)
def one_worker_is_off(monkeypatch):
    def ask(cluster, verb, request, on=None):
        if on == "c-1":
            raise Unreachable("c-1 does not answer.")
        return {"ready": True, "orders": "the orders", "nodes": {"c-0": IDLE, "c-1": IDLE | {"asleep": True}}}

    machines = SimpleNamespace(serve_wakes=lambda _: None, running=lambda _: {"c-0": True, "c-1": False})
    monkeypatch.setattr(activity, "ask", ask)
    monkeypatch.setattr(providers, "machines_of", lambda _: machines)


def test_a_worker_that_has_fallen_asleep_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(readiness, "BACK_WITHIN", 30)
    cluster = Descriptor("c", "u", "local", NODES, spending={"idle_stop": 60})
    assert readiness.await_workers(cluster, ["c-0", "c-1"]) == "the orders"


def test_one_that_is_off_where_none_sleeps_is_an_error(monkeypatch):
    monkeypatch.setattr(readiness, "BACK_WITHIN", 0.3)
    with pytest.raises(TpiError, match="c-1 does not answer"):
        readiness.await_workers(Descriptor("c", "u", "local", NODES), ["c-0", "c-1"])
