"""Why a cluster has stopped itself."""

import json
from types import SimpleNamespace

from tpi.clusters import stop_reason


def test_a_cluster_that_an_earlier_release_tore_down_is_not_destroyed_unasked(monkeypatch):
    reason = {"format": 1, "why": "teardown", "kept": None, "at": 1, "spent": 0, "budget": None}
    monkeypatch.setattr(
        stop_reason.providers, "machines_of", lambda _: SimpleNamespace(stop_reason=lambda _: json.dumps(reason))
    )
    cluster = SimpleNamespace(login=SimpleNamespace(name="c-0"))
    assert not stop_reason.awaits_destroy(stop_reason.read(cluster))
    reason["whole"] = True
    assert stop_reason.awaits_destroy(stop_reason.read(cluster))
