import re

import pytest

from tpi.errors import BadInput
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate


def stated(topology, **keys):
    spec = validate(ClusterSpec, {"instance_type": "8xH100", "nodes": 5, "topology": topology, **keys}, "file")
    spec.require_names_fit("c")
    return spec.stated_topology("c")


def test_workers_are_placed_by_name_range_or_list_under_switches_of_any_depth():
    topology = {"row": ["a", "b"], "a": "c-[0-1]", "b": "c-2, c-[3]", "Rack_9": ["c-cpu-n0"]}
    assert stated(topology, groups={"cpu": {"instance_type": "32xCPU"}})["switches"] == {
        "c-0": ["row", "a"],
        "c-1": ["row", "a"],
        "c-2": ["row", "b"],
        "c-3": ["row", "b"],
        "c-cpu-n0": ["Rack_9"],
    }


def test_only_a_stack_that_says_nothing_has_tpi_look():
    assert stated(None) == {}
    assert [stated(off) for off in (False, "off", {})] == [{"switches": {}}] * 3


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ({"a": "c-[4-5]"}, "topology.a: 'c-5' is no worker or switch of this cluster. Take it out. The workers are"),
        ({"a": "c-jumphost"}, "'c-jumphost' is no worker"),
        ({"rack": "c-0", "row": "rakc"}, "Did you mean 'rack'?"),
        ({"a": "c-[0-1]", "b": "c-1"}, "topology.b: 'c-1' is listed under 'a' too"),
        ({"a": ["c-0", "c-[0-1]"]}, "'c-0' is listed twice"),
        ({"a": "c-0", "b": "a", "d": "a"}, "'a' is listed under 'b' too"),
        ({"a": ["c-0", "b"], "b": "a"}, "is under itself"),
        ({"a": "a"}, "is under itself"),
        ({"c-0": "c-1"}, "the name of a worker"),
        ({"s0": "c-0"} | {f"s{level + 1}": f"s{level}" for level in range(8)}, "more than 8 levels"),
        ({"a": []}, "needs at least one entry"),
        ({"a": [0, 1]}, "expected the name of a worker"),
        ({"a": "c-[3-1]"}, "runs backwards"),
        ({"a": "c-[0-999999]"}, "more than any cluster has"),
        ({"a": "c-0\nSwitchName=x"}, "expected the name of a worker"),
        ({"a b": "c-0"}, "a switch's name has"),
        ({"tpi-all": "c-0"}, "tpi's own"),
        (True, "expected a table"),
    ],
)
def test_what_is_no_tree_of_this_clusters_workers_is_refused(topology, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stated(topology)


def test_a_plugin_of_the_stacks_own_is_refused_beside_it():
    with pytest.raises(BadInput, match="Remove one of the two"):
        stated({"a": "c-0"}, slurm={"topologyplugin": "topology/tree"})
