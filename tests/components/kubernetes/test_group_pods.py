"""Groups of nodes on `kubernetes`: what is registered for them, under Pulumi's mocks."""

from tests.components.samples import NAMESPACE, SAMPLES, declare
from tests.support.aws.mocks import one, register
from tests.support.client import public_key
from tpi import providers
from tpi.components.plugin import rollout
from tpi.providers.kubernetes import pod_errors
from tpi.spec.cluster import ClusterSpec

TABLE = NAMESPACE | {
    "cpus": 180,
    "shm": "100GB",
    "rdma": {"resource": "rdma/ib", "variables": {"NCCL_IB_TC": "106"}},
    "node_selector": {"pool": "h100"},
    "tolerations": [{"key": "dedicated"}],
    "gpu_product": "Own",
    "runtime_class": "nvidia",
    "priority_class": "research",
}
GROUPS = {
    "amd": {"instance_type": "4xMI300X", "kubernetes": {"memory": "100GB", "node_selector": {"pool": "amd"}}},
    "cpu": {"instance_type": "32xCPU", "nodes": 2},
}


def declared(table=TABLE, **keys):
    arguments = SAMPLES["kubernetes"][1] | {"kubernetes": table, **keys}
    return register(lambda: declare("kubernetes", arguments))


def templates(made):
    sets = (each.inputs for each in made if each.kind == "StatefulSet")
    return {each["metadata"]["name"]: each["spec"]["template"] for each in sets}


def test_a_group_has_its_own_pods_and_only_the_clusters_shared_keys():
    made = declared(groups=GROUPS)
    amd, cpu = (templates(made)[name]["spec"] for name in ("x-amd-n0", "x-cpu-n1"))
    assert amd["containers"][0]["resources"]["requests"] == {"amd.com/gpu": "4", "cpu": "32000m", "memory": "102400Mi"}
    assert (amd["nodeSelector"], [each["key"] for each in amd["tolerations"]]) == ({"pool": "amd"}, ["amd.com/gpu"])
    assert "AMD_Instinct_MI300X" in repr(amd["affinity"])
    assert cpu["containers"][0]["resources"]["requests"] == {"cpu": "32000m", "memory": "65536Mi"}
    assert not cpu.keys() & {"nodeSelector", "tolerations", "affinity", "runtimeClassName"}
    assert amd["priorityClassName"] == cpu["priorityClassName"] == "research"

    configs = [one(made, "NodeConfig", name).inputs for name in ("x-0", "x-amd-n0", "x-cpu-n0")]
    assert [(each["node"]["cpus"], each["node"]["gpus"], "fabric" in each["options"]) for each in configs] == [
        (180, 8, True),
        (32, 4, False),
        (32, 0, False),
    ]
    assert configs[1]["node"]["hardware"]["gpu_vendor"] == "amd"
    tried = [pod["metadata"]["labels"]["tpi.node"] for pod in one(made, "Admission").inputs["pods"]]
    assert tried == ["x-jumphost", "x-1", "x-amd-n0", "x-cpu-n1"]
    assert "x-cpu-n1" in one(made, "Role").inputs["rules"][0]["resourceNames"]


def test_one_groups_keys_change_no_pod_of_another():
    plain, grouped = declared(), declared(groups=GROUPS)
    assert templates(plain).items() <= templates(grouped).items()
    assert one(plain, "ClusterIdentity").inputs["software"] == one(grouped, "ClusterIdentity").inputs["software"]
    moved = templates(declared(TABLE | {"node_selector": {"pool": "new"}}, groups=GROUPS))
    assert sorted(name for name, template in templates(grouped).items() if template != moved[name]) == ["x-0", "x-1"]


def test_the_remedy_for_a_groups_pod_names_the_groups_keys():
    message = "0/3 nodes are available: 1 Insufficient cpu, 2 Insufficient amd.com/gpu."
    pod = templates(declared(groups=GROUPS))["x-amd-n0"]
    pod["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    problem = pod_errors.pod_problem(pod, [], []).text
    assert "Lower `cpus` or `memory` under `groups.amd.kubernetes`." in problem
    assert "Choose another instance_type" not in problem


def test_an_edit_of_the_first_groups_pods_drains_no_other_group():
    def inputs(**table):
        keys = {"provider": "kubernetes", "instance_type": "8xH100", "image": "x:1", "admins": [public_key("admin")]}
        keys |= {
            "kubernetes": {"context": "a", "namespace": "b", **table},
            "groups": {"cpu": {"instance_type": "4xCPU"}},
        }
        spec, provider = ClusterSpec.model_validate(keys), providers.get("kubernetes")
        return {
            "provider": "kubernetes",
            "login": "c-jumphost",
            "nodes": provider.node_shapes("c", spec),
            "software": provider.software(spec, []),
        }

    state = inputs()
    state["installed"] = dict.fromkeys(state["nodes"], state["software"])
    assert rollout.disturbed(state, inputs(shm="1GB", node_selector={"pool": "b"})) == ([], ["c-jumphost", "c-0"])
    assert rollout.disturbed(state, inputs(priority_class="high")) == ([], ["c-jumphost", "c-0", "c-cpu-n0"])
