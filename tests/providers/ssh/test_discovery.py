"""Finding a cluster on borrowed machines."""

import json

from tests.support.backends import UUID
from tests.support.client import public_key
from tpi.formats.descriptor import Descriptor, Node
from tpi.providers.ssh import discovery
from tpi.spec.cluster import ClusterSpec


def test_a_worker_that_is_down_can_be_left_out_of_an_adoption(monkeypatch):
    nodes = [Node(f"c-{index}", f"{index}.invalid", 22, public_key("host")) for index in range(2)]
    descriptor = Descriptor("c", UUID, "ssh", nodes).to_json()
    monkeypatch.setattr(discovery, "_read_on_login", lambda *_: json.dumps(descriptor))
    table = {"provider": "ssh", "instance_type": "1xCPU", "admins": [public_key("a")], "ssh": {"hosts": ["0.invalid"]}}
    spec = ClusterSpec.model_validate(table)
    assert "set TPI_ABANDON_HOSTS=1.invalid" in discovery.examine("c", spec, UUID).differences[0]
    monkeypatch.setenv("TPI_ABANDON_HOSTS", "1.invalid")
    found = discovery.examine("c", spec, UUID)
    assert (found.running, found.differences) == ({"c-0": True}, [])
