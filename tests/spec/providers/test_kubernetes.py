import pytest

from tests.support.client import public_key
from tpi import policy
from tpi.errors import BadInput, TpiError
from tpi.plan import descriptions, effects, refusals
from tpi.spec.cluster import ClusterSpec
from tpi.spec.policy import Policy
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec

PLACE = {"context": "gpus", "namespace": "ml"}


def cluster(table={}, **keys):  # noqa: B006
    usual = {"provider": "kubernetes", "instance_type": "8xA100", "image": "r/node:1", "admins": [public_key("a")]}
    return validate(ClusterSpec, usual | {"nodes": 2, "kubernetes": PLACE | table} | keys, "file")


def storage(table={}, **keys):  # noqa: B006
    return validate(StorageSpec, {"provider": "kubernetes", "size_gb": 5, "kubernetes": PLACE | table} | keys, "file")


def test_values_are_read_as_people_write_them_and_a_dump_reads_back():
    spec = cluster({"cpus": "500m", "memory": "16Gi", "expose": "nodeport", "address": "a", "labels": {"spot": True}})
    table = spec.kubernetes
    assert (table.worker_size("8xA100"), table.expose, table.labels) == ((0.5, 16384), "NodePort", {"spot": "true"})
    assert ClusterSpec.model_validate(spec.model_dump(mode="json", exclude_unset=True)) == spec
    assert ClusterSpec.model_validate(spec.model_dump(mode="json", exclude_none=True)).kubernetes == table


@pytest.mark.parametrize(
    ("table", "keys", "said"),
    [
        ({}, {"image": None}, "tpi image build"),
        ({}, {"driver": "580"}, "the machine's"),
        ({}, {"kubernetes": None}, "--context and --namespace"),
        ({}, {"provider": "local", "instance_type": "1xH100"}, "needs `provider: kubernetes`"),
        ({"namespace": "ML"}, {}, "in lower case"),
        ({"nodeSelector": {}}, {}, "Did you mean 'node_selector'?"),
        ({"cpus": 0}, {}, "number of cores"),
        ({"expose": "LoadBalancer"}, {}, "needs `ssh_from`"),
        ({"expose": "NodePort"}, {}, "needs `address`"),
        ({"expose": "NodePort", "address": "a", "ssh_from": "10.0.0.0/8"}, {}, "needs `expose: LoadBalancer`"),
        ({"tolerations": [{"value": "x"}]}, {}, "goes with a `key`"),
        ({"labels": {"tpi.uuid": "x"}}, {}, "tpi sets this one"),
    ],
)
def test_a_wrong_cluster_is_refused(table, keys, said):
    with pytest.raises(BadInput) as error:
        cluster(table, **keys)
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (cluster(), cluster({"namespace": "other"}), "is in gpus/ml"),
        (cluster(), cluster({"storage_class": "other"}), "would delete the homes"),
        (cluster(), cluster({"state_gb": 10}), "only grows"),
        (storage(), storage({"storage_class": "other"}), "would replace 'it'"),
        (storage(), storage({"claim": "tpi.it"}), "would replace 'it'"),
        (storage({"claim": "tpi.it"}), storage(), "would replace 'it'"),
        (storage(), storage(size_gb=4), "only grows"),
    ],
)
def test_an_edit_that_would_lose_data_is_refused(old, new, said):
    assert said in refusals.of_edit("it", old, new)[0]


def test_storage_has_to_be_in_reach():
    cluster().require_mountable(storage().as_planned("data"))
    with pytest.raises(TpiError, match="is in namespace 'gpus/other', and this cluster is in 'gpus/ml'"):
        cluster().require_mountable(storage({"namespace": "other"}).as_planned("data"))
    bucket = storage(type="object", kubernetes=None, s3={"endpoint": "http://s3"}).as_planned("models")
    cluster(archive="models").require_mountable(bucket)
    with pytest.raises(TpiError, match="fuse_resource"):
        cluster().require_mountable(bucket)


def test_a_plan_says_which_pods_are_replaced_and_who_can_reach_ssh():
    assert effects.of_edit("dev", cluster(), cluster({"cpus": 4})).lines == ["dev-0, dev-1 are replaced"]
    assert effects.of_edit("dev", cluster(), cluster({"patience": "1h"})).lines == []
    wide = cluster({"expose": "LoadBalancer", "ssh_from": "0.0.0.0/0"})
    assert descriptions.access(cluster(), wide) == ["SSH is opened to 0.0.0.0/0, THE WHOLE INTERNET"]
    assert "kubernetes.ssh_from" in policy.broken_by(Policy(forbid_open_ssh=True), "dev", wide)[0]
