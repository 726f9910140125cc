import dataclasses
import re

import pytest

from tests.support.records import descriptor, grouped
from tpi.errors import BadInput
from tpi.formats.descriptor import Descriptor
from tpi.node.slurm import groups, resources
from tpi.spec.job import JobSpec

MIXED = grouped(
    base="2 x 8xH100", spot="4 x 8xH100", one="1 x 1xH100", small="3 x 1xL40S", cpu="6 x 32xCPU", off="0 x 8xB200"
)
ON_CPUS = grouped(base="1 x 32xCPU", big="1 x 8xH200", small="1 x 1xL40S")


def place(cluster, **keys):
    spec = JobSpec.model_validate({"commands": "x", **keys})
    placed = resources.place(spec.model_dump(), spec.needs(), cluster, "ada")
    return placed["plan"]["group"], placed["resources"]["gpus"], placed["resources"]["cpus"], placed["plan"]["nodes"][1]


@pytest.mark.parametrize(
    ("cluster", "keys", "expected"),
    [
        (MIXED, {}, ("base", 8, 128, 1)),
        (MIXED, {"gpus": 1}, ("base", 1, 16, 1)),
        (MIXED, {"instance_type": "8xH100"}, ("base", 8, 128, 1)),
        (MIXED, {"instance_type": "1xH100"}, ("one", 1, 16, 1)),
        (MIXED, {"instance_type": "2xH100"}, ("base", 2, 32, 1)),
        (MIXED, {"instance_type": "1xL40S", "nodes": "1-8"}, ("small", 1, 16, 3)),
        (MIXED, {"group": "Spot", "gpus": 4}, ("spot", 4, 64, 1)),
        (MIXED, {"gpus": 0, "cpus": 4}, ("cpu", 0, 4, 1)),
        (MIXED, {"instance_type": "64xCPU"}, ("base", 0, 64, 1)),
        (MIXED, {"group": "small", "framework": "deployment", "replicas": 9}, ("small", 1, 16, 3)),
        (MIXED, {"framework": "mpi", "roles": {"master": {"command": "x", "cpus": 2}}}, ("cpu", 0, 2, 1)),
        (ON_CPUS, {}, ("base", 0, 32, 1)),
        (ON_CPUS, {"gpus": 1}, ("small", 1, 16, 1)),
        (ON_CPUS, {"gpus": 2}, ("big", 2, 32, 1)),
    ],
)
def test_a_job_gets_its_share_of_the_group_that_suits_it(cluster, keys, expected):
    assert place(cluster, **keys) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nodes": 5}, "group 'base' of cluster 'c' (8xH100) has only 2 workers"),
        ({"gpus": 9}, "(8xH100) has only 8"),
        ({"instance_type": "8xH200"}, "Its groups: base (2 x 8xH100), cpu (6 x 32xCPU), one"),
        ({"group": "cpu", "instance_type": "1xH100"}, "which group 'cpu' of cluster 'c' (32xCPU) does not have"),
        ({"group": "smal"}, "Did you mean 'small'?"),
        ({"group": "off"}, "it has no nodes"),
    ],
)
def test_a_job_that_fits_no_group_is_refused(keys, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        place(MIXED, **keys)


@pytest.mark.parametrize(
    ("partitions", "constraint", "gpus", "expected"),
    [
        ("main", "", "N/A", "base big small"),
        ("p3", "group-big", "gres/gpu:8", "big"),
        ("small,base", "", "", "base small"),
        ("small,main", "", "", "base big small"),
        ("main", "", "gres:gpu:1", "big small"),
        ("main", "", "gres/gpu:l40s=1", "small"),
        ("main", "H200|cpu", "", "base big"),
    ],
)
def test_the_groups_in_which_a_queued_job_may_start(partitions, constraint, gpus, expected):
    assert groups.Request("1", partitions.split(","), constraint, gpus).may_run_in(ON_CPUS) == expected.split()


def test_of_two_equal_groups_a_job_gets_the_one_on_demand():
    cluster = grouped(base="1 x 32xCPU", cheap="1 x 8xH100", sure="1 x 8xH100")
    cluster = dataclasses.replace(cluster, quote={"groups": {"cheap": {"spot": True}, "sure": {"spot": False}}})
    assert place(cluster, instance_type="8xH100")[0] == "sure"


def test_an_earlier_descriptor_has_one_group_for_which_no_job_asks():
    stored = descriptor(nodes=["c-jumphost", "c-0"], instance_type="8xH100", spending={"idle_stop": 60}).to_json()
    del stored["groups"]
    for node in stored["nodes"]:
        del node["group"]
    cluster = Descriptor.from_json(stored)
    assert cluster.node_groups == [("base", "8xH100", 60, cluster.workers)]
    assert groups.options(cluster, "base") == []
