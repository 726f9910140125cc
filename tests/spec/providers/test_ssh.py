import re

import pytest

from tests.support.client import new_key
from tpi.errors import BadInput
from tpi.providers.ssh.inventory import endpoints
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate


@pytest.fixture
def read(tmp_path):
    table = {"provider": "ssh", "instance_type": "8xa100", "admins": new_key(tmp_path / "key")}
    return lambda **keys: validate(ClusterSpec, table | keys, "file")


def test_a_host_keeps_its_name_when_one_before_it_goes(read):
    spec = read(ssh={"jumphost": "me@door:2222", "hosts": ["one", {"host": "three", "index": 2}, "[fd00::4]:23"]})
    assert {name: (host.host, host.port) for name, host in endpoints("a", spec).items()} == {
        "a-jumphost": ("door", 2222),
        "a-0": ("one", 22),
        "a-2": ("three", 22),
        "a-3": ("fd00::4", 23),
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs its machines"),
        ({"ssh": {"hosts": ["a", "A"]}}, "a is listed twice"),
        ({"ssh": {"hosts": "-oProxyCommand=x"}}, "expected a host's name or address"),
        ({"ssh": {"hosts": "a:ssh"}}, "expected a whole number"),
        ({"ssh": {"hosts": "a"}, "nodes": 2}, "ssh.hosts lists 1"),
        ({"ssh": {"hosts": "a", "fabric": {"ipoib": "10.0.0.1/24"}}}, "expected an IPv4 network"),
        ({"ssh": {"hosts": "a", "fabric": {"subnetmanager": True}}}, "Did you mean 'subnet_manager'?"),
        ({"ssh": {"hosts": "a"}, "slurm": {"jobcomptype": "none"}}, "tpi sets this one"),
        ({"ssh": {"hosts": "a"}, "storage": ["d", "d:ro"]}, "'d' is listed twice"),
        ({"ssh": {"hosts": "a"}, "deploys": "../x.py"}, "from the workspace's root"),
    ],
)
def test_a_wrong_table_is_refused(read, keys, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(**keys)
