"""What the Kubernetes of the tests cannot show: other hardware, and troubles that take a cloud."""

import pytest

from tpi.providers.kubernetes import pod_errors, pods
from tpi.remote.kubectl import Kubectl
from tpi.spec.providers.kubernetes import KubernetesCluster

SITE = {"context": "gpus", "namespace": "ml"}


def pod(instance_type="8xH100", **keys):
    table = pods.table_of(SITE, {"pod": KubernetesCluster(**SITE, **keys).of_pods()})
    return pods.Pod(
        "dev",
        "uuid",
        "dev-0",
        not instance_type,
        instance_type,
        table.worker_size(instance_type) if instance_type else table.jumphost_size(),
        table,
        "x:1",
        [],
    )


def products(spec):
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return {each["key"]: each["values"] for term in terms for each in term["matchExpressions"]}


@pytest.mark.parametrize(
    ("instance_type", "resource", "label", "product"),
    [
        ("8xH100", "nvidia.com/gpu", "nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"),
        ("8xH200", "nvidia.com/gpu", "cloud.google.com/gke-accelerator", "nvidia-h200-141gb"),
        ("8xL40S", "nvidia.com/gpu", "nvidia.com/gpu.product", "NVIDIA-L40S"),
        ("8xMI300X", "amd.com/gpu", "amd.com/gpu.product-name", "AMD_Instinct_MI300X_OAM"),
    ],
)
def test_a_type_asks_for_its_gpus(instance_type, resource, label, product):
    spec = pod(instance_type).template()["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "524288Mi", resource: "8"}
    assert product in products(spec)[label]
    assert spec["tolerations"] == [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]


def test_the_product_can_be_named_or_left_open():
    assert products(pod(gpu_product="Own").template()["spec"])["nvidia.com/gpu.product"] == ["Own"]
    assert "affinity" not in pod(gpu_product="Any").template()["spec"]
    assert "affinity" not in pod("32xCPU").template()["spec"]


def test_only_workers_get_rdma_and_its_capability_and_only_the_login_node_an_account():
    keys = {
        "rdma": {"resource": "rdma/ib", "count": 8, "networks": ["ib-a", "infra/ib-b@net2"]},
        "pull_secrets": "registry",
        "tolerations": [{"key": "dedicated", "value": "research", "effect": "noschedule"}],
        "jumphost": {"memory": "512MB"},
    }
    worker, jumphost = pod(**keys).template(), pod(None, **keys).template()
    assert worker["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib-a,infra/ib-b@net2"
    assert worker["spec"]["tolerations"][0] == {
        "key": "dedicated",
        "operator": "Equal",
        "value": "research",
        "effect": "NoSchedule",
    }
    assert worker["spec"]["imagePullSecrets"] == jumphost["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    first, second = (each["spec"]["containers"][0] for each in (worker, jumphost))
    assert (first["resources"]["limits"]["rdma/ib"], second["resources"]["limits"]) == ("8", {"memory": "512Mi"})
    added = [set(each["securityContext"]["capabilities"]["add"]) for each in (first, second)]
    assert added[0] - added[1] == {"SYS_RESOURCE"}
    assert [each["spec"].get("serviceAccountName") for each in (worker, jumphost)] == [None, "tpi.dev"]


def test_a_pod_is_replaced_only_for_its_own_settings():
    assert pod().settings() == pod(jumphost={"cpus": 4}, patience="1h", max_unavailable=1).settings()
    assert pod(None).settings() == pod(None, shm="1GB", node_selector={"pool": "a"}).settings()
    assert pod().settings() != pod(shm="1GB").settings()


def test_the_digest_of_a_pods_settings_never_changes():
    """Another would replace every pod, busy or not, at the first update by a later tpi."""
    assert pod(shm="1GB", rdma={"resource": "rdma/ib"}, tolerations=[{"key": "a"}]).settings() == "d1288955cc7650a7"


def pending(message):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return {
        "metadata": {"uid": "p"},
        "spec": {"containers": [{"name": "node", "image": "x:1"}]},
        "status": {"conditions": [condition]},
    }


def event(reason, message="", uid="p"):
    return {"involvedObject": {"uid": uid}, "reason": reason, "message": message, "type": "Normal"}


def test_an_autoscaler_that_is_adding_a_machine_is_waited_for():
    stuck = pending("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")
    assert "Free some" in pod_errors.pod_problem(stuck, [], [event("TriggeredScaleUp", uid="another")]).text
    assert pod_errors.pod_problem(stuck, [], [event("TriggeredScaleUp")]) is None
    assert pod_errors.pod_problem(stuck, [], [event("Nominated")]) is None


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [
        ("3 Insufficient cpu", "Lower `cpus`"),
        ("3 node(s) didn't match Pod's node affinity/selector", "`gpu_product`"),
        ("3 node(s) had untolerated taint {dedicated: research}", "`kubernetes.tolerations`"),
    ],
)
def test_the_remedy_suits_the_schedulers_reason(reason, remedy):
    problem = pod_errors.pod_problem(pending(f"0/3 nodes are available: {reason}. preemption: not helpful"), [], [])
    assert f"{reason}. " in problem.text
    assert remedy in problem.text
    assert "preemption" not in problem.text


def test_a_volume_that_is_being_made_is_waited_for_and_one_that_nothing_makes_is_not():
    claim = {"metadata": {"uid": "p", "name": "tpi.data"}, "status": {"phase": "Pending"}}
    asked = event("ExternalProvisioning", "Waiting for a volume to be created")
    assert "does not bind" in pod_errors.claim_problem(claim, [asked]).text
    at_work = [event("Provisioning"), event("ProvisioningFailed", "rpc error: code = DeadlineExceeded"), asked]
    assert pod_errors.claim_problem(claim, at_work) is None


def test_a_mount_that_fails_is_named_unless_the_kubelet_is_only_late():
    creating = {"name": "node", "state": {"waiting": {"reason": "ContainerCreating"}}}
    pod = pending("") | {"status": {"containerStatuses": [creating]}}
    assert "access denied" in pod_errors.pod_problem(pod, [], [event("FailedMount", "mount.nfs: access denied")]).text
    assert pod_errors.pod_problem(pod, [], [event("FailedMount", "failed to sync configmap cache: timed out")]) is None


def test_a_sidecar_does_not_pass_for_the_node():
    pulling = {"name": "node", "state": {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}}}
    stuck = pending("") | {"status": {"containerStatuses": [{"name": "a-proxy", "state": {"running": {}}}, pulling]}}
    assert not pod_errors.is_running(stuck)
    assert pod_errors.pod_problem(stuck, [], []).final


def test_a_pod_on_a_dead_machine_is_named_with_the_way_out():
    ending = pending("") | {"metadata": {"uid": "p", "name": "dev-0-0", "deletionTimestamp": "2999-01-01T00:00:00Z"}}
    assert pod_errors.ending_problem(Kubectl(SITE), ending, []) is None
    assert (
        "delete pod dev-0-0 --force" in pod_errors.ending_problem(Kubectl(SITE), ending, [event("NodeNotReady")]).text
    )


def test_a_quota_lets_the_next_type_be_tried():
    said = pod_errors.creation_problem(Kubectl(SITE), 'pods "a" is forbidden: exceeded quota: gpus, requested: 8').text
    assert said.startswith("Kubernetes refuses it: exceeded quota: gpus, requested: 8. ")
    assert said.endswith("Choose another instance_type.")
