"""Finding a cluster on borrowed machines."""

import json

from tests.support.backends import UUID
from tests.support.client import public_key
from tpi.providers.ssh import discovery
from tpi.spec.cluster import ClusterSpec


def test_a_worker_that_is_down_can_be_left_out_of_an_adoption(monkeypatch):
    nodes = [{"name": f"c-{index}", "address": f"{index}.invalid", "port": 22} for index in range(2)]
    monkeypatch.setattr(discovery, "_read_on_login", lambda *_: json.dumps({"nodes": nodes}))
    table = {"provider": "ssh", "instance_type": "1xCPU", "admins": [public_key("a")], "ssh": {"hosts": ["0.invalid"]}}
    spec = ClusterSpec.model_validate(table)
    assert "set TPI_ABANDON_HOSTS=1.invalid" in discovery.examine("c", spec, UUID).differences[0]
    monkeypatch.setenv("TPI_ABANDON_HOSTS", "1.invalid")
    found = discovery.examine("c", spec, UUID)
    assert (found.running, found.differences) == ({"c-0": True}, [])
