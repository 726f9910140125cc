import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import descriptor
from tpi.errors import BadInput
from tpi.formats.descriptor import Node
from tpi.node.runner import frameworks
from tpi.node.slurm import resources
from tpi.spec.cluster import ClusterSpec
from tpi.spec.job import JobSpec

NODE = {"worker": True, "gpus": 8, "cpus": 64, "memory_mb": 64 << 10, "gpu_model": "H100"}


def place(keys, workers=4, **cluster):
    spec = JobSpec.model_validate(keys)
    described = descriptor(nodes=[Node("c-0", "", 22, "", **NODE)] * workers, instance_type="8xH100", **cluster)
    return {"spec": spec.model_dump(), **resources.place(spec.model_dump(), spec.needs(), described, "tpi")}


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 8), st.integers(1, 64)), max_size=5))
def test_every_rank_is_placed_once_within_what_the_job_reserves(shapes):
    roles = {
        f"r{n}": dict(zip(("count", "gpus", "cpus"), shape, strict=True), command="a") for n, shape in enumerate(shapes)
    }
    job = place({"framework": "mpi", "roles": {**roles, "master": {"command": "m"}}}, workers=46)
    nodes = [f"c-{n}" for n in range(job["plan"]["nodes"][0])]
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(job["resources"]["gpus"])))}
    placed = [frameworks.processes(job, frameworks.Place(rank, nodes, 0), "", devices) for rank in range(len(nodes))]

    assert all(job["resources"][key] <= NODE[key] for key in job["resources"])
    assert placed[0][0].label == "rank 0 (master)"
    assert sorted(rank.number for node in placed for rank in node) == list(range(1 + sum(s[0] for s in shapes)))
    for node in placed:
        gpus = [gpu for rank in node for gpu in rank.variables["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
        assert node
        assert len(set(gpus)) == sum(int(rank.variables["TPI_GPUS"]) for rank in node)


def test_roles_take_as_few_nodes_as_they_fit_on():
    roles = {"master": {"command": "m", "gpus": 4}, "rest": {"command": "r", "gpus": 4, "count": 3}}
    assert place({"framework": "mpi", "roles": roles})["plan"]["nodes"] == [2, 2]
    with pytest.raises(BadInput, match="4 ranks do not fit on 1 node"):
        place({"framework": "mpi", "roles": roles}, workers=1)


@pytest.mark.parametrize(("keys", "nodes", "spread"), [({}, 4, [2, 1, 1, 1]), ({"nodes": 2}, 2, [3, 2]), ({}, 1, [2])])
def test_replicas_are_spread(keys, nodes, spread):
    assert (
        frameworks.replicas(place({"framework": "deployment", "commands": "a", "replicas": 5, **keys}), nodes) == spread
    )


def test_a_users_limits_override_everyones_and_fill_in_what_a_job_leaves_open():
    stack = {"instance_type": "8xH100", "limits": {"gpus": 20, "priority": 2, "time": "2h"}, "preemption": True}
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
    scheduling = ClusterSpec.model_validate(
        stack | {"users": {"ada": {"keys": key, "limits": {"gpus": 0}}}}
    ).scheduling()
    assert (scheduling["preemption"], scheduling["limits"]["ada"]) == (30, {"gpus": 0, "priority": 2, "time": 7200})
    plan = place({"commands": "a", "nodes": "1-4"}, scheduling=scheduling)["plan"]
    assert (plan["nodes"], plan["priority"], plan["time_limit"]) == ([1, 2], 2, 7200)
