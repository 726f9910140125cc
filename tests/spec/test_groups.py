import re
from pathlib import Path

import pytest

from tests.support.client import public_key
from tests.support.records import grouped
from tpi.errors import BadInput
from tpi.spec import names
from tpi.spec.cluster import ClusterDefaults, ClusterSpec
from tpi.spec.reading import validate
from tpi.spec.stack_file import parse_spec

CPU = {"instance_type": "32xCPU"}
SSH = {"provider": "ssh", "admins": [public_key("admin")]}


def read(**keys):
    return validate(ClusterSpec, {"instance_type": "8xH100", **keys}, "file")


def test_a_group_renames_no_other_node_whatever_their_order():
    before = read(nodes=2, groups={"small": {"instance_type": "1xl40s"}})
    after = read(nodes=2, groups={"small": {"instance_type": "1xL40S"}, "big-cpu": CPU | {"nodes": 2}})
    assert before.node_names("c") == ["c-jumphost", "c-0", "c-1", "c-small-n0"]
    assert after.node_names("c") == ["c-jumphost", "c-0", "c-1", "c-bigcpu-n0", "c-bigcpu-n1", "c-small-n0"]
    assert before.shape() == "2 x 8xH100, 1 x 1xL40S"


def test_a_groups_node_is_no_other_clusters():
    (node,) = read(groups={"cpu": CPU}).workers("a", "cpu")
    assert names.cluster_of(node) == "a"
    assert node not in read().node_names(names.check_id("a-cpu", ["a"]))
    with pytest.raises(BadInput, match="names a node of 'a'"):
        names.check_id(node, ["a"])


def test_idle_stop_is_inherited_and_the_price_is_not():
    groups = {"a": CPU, "b": CPU | {"idle_stop": "never"}, "c": CPU | {"idle_stop": "1m", "price_per_node_hour": "$2"}}
    spec = read(idle_stop="1h", price_per_node_hour=30, groups=groups)
    stored = validate(ClusterSpec, spec.model_dump(mode="json", exclude_unset=True), "state")
    for each in (spec, stored):
        found = [(group.name, group.idle_stop, group.price_per_node_hour) for group in each.node_groups()]
        assert found == [("base", 3600, 30), ("a", 3600, None), ("b", None, None), ("c", 60, 2)]


def test_a_group_of_no_nodes_keeps_the_jumphost():
    assert read(groups={"cpu": CPU | {"nodes": 0}}).node_names("c") == ["c-jumphost", "c-0"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(({"groups": {name: CPU}}, "is taken") for name in ("main", "p3", "p2-keep", "all", "default")),
        ({"groups": {"base": CPU}}, "the top-level keys describe"),
        ({"groups": {"Big_CPU": CPU}}, "Did you mean 'big-cpu'?"),
        ({"groups": {"a-b": CPU, "ab": CPU}}, "would have the same names"),
        ({"groups": {"a": {"nodes": 2}}}, "groups.a.instance_type: this key is required"),
        ({"groups": {"a": CPU | {"node": 2}}}, "Did you mean 'nodes'?"),
        ({"groups": {"a": CPU | {"nodes": -1}}}, "groups.a.nodes = -1"),
        ({"groups": {"a": CPU | {"nodes": 512}}}, "513 workers"),
        ({"groups": {"a": CPU}, "jumphost": False}, "always has a jumphost"),
        ({"groups": {"a": CPU}, "slurm": {"PartitionName": "a Nodes=ALL"}}, "has a partition of this name"),
        ({"groups": {"a": CPU | {"idle_stop": "1h"}}, "slurm": {"SuspendTime": 5}}, "`idle_stop` works through"),
        (SSH | {"ssh": {"hosts": ["x", {"host": "y", "group": "cpus"}]}, "groups": {"cpu": CPU}}, "mean 'cpu'?"),
        (
            SSH
            | {
                "driver": "580",
                "ssh": {"hosts": ["x", {"host": "y", "group": "amd"}]},
                "groups": {"amd": {"instance_type": "8xMI300X"}},
            },
            "both AMD's and NVIDIA's",
        ),
        (SSH | {"groups": {"cpu": CPU}}, "needs its machines"),
        (SSH | {"ssh": {"hosts": ["x"]}, "groups": {"cpu": CPU}}, "{host: HOST, group: cpu}"),
        (SSH | {"ssh": {"hosts": [{"host": "x", "group": "cpu"}]}, "groups": {"cpu": CPU}}, "none is of the top-level"),
    ],
)
def test_a_bad_group_is_refused(keys, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(**keys)


def test_errors_name_the_line_and_say_where_the_first_group_goes():
    groups = "    groups:\n      a:\n        instance_type: 8xH1000\n"
    with pytest.raises(BadInput, match=r'f:6: tpi:cluster.groups.a.instance_type = "8xH1000": no such'):
        parse_spec(f"config:\n  tpi:cluster:\n    instance_type: 8xH100\n{groups}", Path("f"))
    with pytest.raises(BadInput, match="Move one group's keys up"):
        parse_spec(f"config:\n  tpi:cluster:\n{groups}", Path("f"))


def test_a_nodes_name_has_to_fit_kubernetes():
    spec = read(groups={"preprocessing": CPU})
    spec.require_names_fit("c" * 35)
    with pytest.raises(BadInput, match="Shorten the group's name by 5"):
        spec.require_names_fit("c" * 40)


def test_defaults_may_have_groups_and_leave_the_machines_to_the_command():
    assert validate(ClusterDefaults, SSH | {"instance_type": "8xH100", "groups": {"cpu": CPU}}, "tpi.yaml").groups


def test_a_group_of_no_nodes_has_no_say_in_the_idle_stop():
    aws = SSH | {"provider": "aws", "aws": {"region": "us-east-1", "ssh_from": ["203.0.113.7"]}}
    read(**aws, idle_stop="1h", groups={"once": CPU | {"nodes": 0, "aws": {"purchase": "spot-once"}}})
    cluster = grouped(base="1 x 8xH100", off="0 x 32xCPU")
    cluster.groups["off"]["idle_stop"] = 60
    assert not cluster.sleeps
