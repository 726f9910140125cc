import re
import subprocess

import pytest

from tests.support.aws.programs import KEY, cluster
from tests.support.client import REPOSITORY
from tpi.errors import BadInput
from tpi.providers.aws.pricing import AwsPricing
from tpi.spec.cluster import ClusterSpec
from tpi.spec.job import load_job
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import validate
from tpi.spec.stack_file import StackFile
from tpi.spec.storage import StorageSpec

EXAMPLES = REPOSITORY / "examples/aws"
HERE = {"region": "us-east-1"}


def test_the_examples_are_valid(tmp_path):
    def read(name):
        (path := tmp_path / name).write_text(
            (EXAMPLES / f"Pulumi.{name}.yaml").read_text().replace("YOUR PUBLIC KEY", KEY)
        )
        return StackFile(path)

    assert [AwsPricing().nodes_per_hour(read(name).cluster()) for name in ("dev", "train")] == [6.88, 253.2848]
    assert [read(name).storage().backing for name in ("datasets", "models")] == ["efs", "aws-bucket"]
    assert len(read("aws-us-east-1").network().aws.zones) == 5
    assert load_job(EXAMPLES / "smoke/smoke.tp.toml").commands
    assert "usage: smoke.sh" in subprocess.run([EXAMPLES / "smoke/smoke.sh"], capture_output=True, text=True).stderr


def test_an_unknown_price_is_not_zero():
    assert (
        AwsPricing().nodes_per_hour(validate(ClusterSpec, cluster(instance_type="p4d.24xlarge").spec, "file")) is None
    )


def test_subnets_never_move():
    table = validate(NetworkSpec, {"aws": HERE | {"zones": "us-east-1c"}}, "file").aws
    assert table.ranges("us-east-1c") == {"public": "10.64.2.0/24", "private": "10.64.48.0/20"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aws": {"ssh_from": []}}, "list the addresses that may reach SSH"),
        ({"aws": {"ssh_from": "10.0.0.1/8"}}, "expected an IPv4 address"),
        ({"aws": {"region": "us-east-1a"}}, "expected a region"),
        ({"aws": {"zone": "eu-west-1a"}}, "eu-west-1a is not in us-east-1"),
        ({"aws": {"purchase": "ondemand"}}, "Did you mean 'on-demand'?"),
        ({"aws": {"reservation": "cr-0123456789abcdef0"}}, "go together"),
        ({"aws": {"tags": {"tpi:uuid": "x"}}}, "AWS or tpi sets this tag"),
        ({"aws": {"tags": {"team": "a, b"}}}, "a tag's value has"),
        ({"image": "ubuntu:24.04"}, "expected an id such as ami-"),
        ({"driver": "580"}, "it comes with the image"),
        ({"admins": []}, "needs the public keys"),
        ({"instance_type": "4xB200"}, "The nearest: 8xB200 (p6-b200.48xlarge, $113.93/h)"),
        ({"provider": "local"}, "`aws` needs `provider: aws`"),
    ],
)
def test_a_wrong_cluster_is_refused(keys, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        validate(ClusterSpec, cluster(**keys).spec, "file")


@pytest.mark.parametrize(
    ("keys", "aws", "message"),
    [
        ({}, {"replicate_to": "us-west-2"}, "efs has no such setting"),
        ({"type": "object"}, {"replicate_to": "us-east-1"}, "list each other region once"),
        ({"size_gb": 100}, {"filesystem": "openzfs"}, "is in one zone"),
        ({"size_gb": 10}, {"filesystem": "openzfs", "zone": "us-east-1a"}, "takes 64 to 524,288"),
        ({"size_gb": 64}, {"filesystem": "openzfs", "zone": "us-east-1a", "throughput": 200}, "FSx takes 160, 320"),
        ({"type": "object", "s3": {"bucket": "ours"}}, {}, "names a bucket that exists"),
    ],
)
def test_wrong_storage_is_refused(keys, aws, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        validate(StorageSpec, {"provider": "aws", "aws": HERE | aws, **keys}, "file")


@pytest.mark.parametrize(
    ("aws", "message"),
    [
        ({}, "list each zone once"),
        ({"zones": "us-east-1a", "cidr": "10.0.0.0/24"}, "expected a /16"),
        ({"vpc": "vpc-01234567"}, "needs `vpc` and `subnets`"),
    ],
)
def test_a_wrong_network_is_refused(aws, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        validate(NetworkSpec, {"aws": HERE | aws}, "file")
