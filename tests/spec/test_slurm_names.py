import pytest

from tpi.errors import BadInput
from tpi.spec import slurm_names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"PartitionName": ["a Nodes=c-[0,2] MaxNodes=1 AllocNodes=x", "b Nodes=ALL", 'c Nodes=""']}, "02"),
        ({"partitionname": ["a nodes=few,group_base,c-2"], "NodeSet": ['few Nodes="c-1"']}, "12"),
        ({"DownNodes": ['c-0 State=DOWN Reason="a fan"'], "SuspendExcNodes": ["c-[1-2]:1"]}, "012"),
        ({"NodeSet": ["fast Feature=h100"], "KillWait": ["9"]}, ""),
    ],
)
def test_the_workers_that_settings_name(settings, named):
    assert slurm_names.workers_in(settings, ["c-0", "c-1", "c-2"], ["base"]) == [f"c-{number}" for number in named]


@pytest.mark.parametrize(
    ("hosts", "refusal"),
    [("c-[0-2]", "'c-2' is no worker"), ("c-[0", "expected a worker"), ("group_small", "'group_small' is no worker")],
)
def test_any_other_name_is_refused(hosts, refusal):
    keys = {"instance_type": "8xH100", "nodes": 2, "slurm": {"PartitionName": f"a Nodes={hosts}"}}
    with pytest.raises(BadInput, match=f"slurm.PartitionName: {refusal}"):
        validate(ClusterSpec, keys, "file").require_names_fit("c")
