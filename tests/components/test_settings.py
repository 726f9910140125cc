"""Outputs and secrets among the components' arguments, on every provider, under Pulumi's mocks."""

import json

import pulumi
import pytest

from tests.components.samples import SAMPLES, declare, known, unknown
from tests.support.aws.mocks import NETWORK, one, register
from tests.support.aws.programs import KEY
from tpi.components import GpuCluster, Network, SharedVolume, generate_args
from tpi.components.placeholders import Placeholder, key_name, validate_known
from tpi.components.plugin.properties import is_secret, revealed
from tpi.formats.unknowns import UNKNOWN
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.storage import StorageSpec

MODELS = {"GpuCluster": ClusterSpec, "SharedVolume": StorageSpec, "ObjectBucket": StorageSpec, "Network": NetworkSpec}
# `s3.existing` can only be true on `aws`, where the samples have it.
MAY_BE_SECRET = ("webhook", "slurm", "name", "aws.tags", "aws.ssh_from", "kubernetes.ssh_from", "s3.existing")
OF_PODS = [
    ("kubernetes", "labels"),
    ("kubernetes", "labels", "team"),
    ("kubernetes", "jumphost", "cpus"),
    ("kubernetes", "tolerations", 0, "key"),
]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in leaves(item, (*path, key))]


def open_to_outputs(sample):
    """The path of each value that the typed args say takes an Output."""
    component, args = SAMPLES[sample]
    plain = generate_args.plain_keys(MODELS[component])

    def pattern(path):
        keys = ["*" if isinstance(key, int) else key for key in path]
        return ".".join(["groups", "*", *keys[2:]] if keys[0] == "groups" else keys)

    return [path for path in leaves(args) if pattern(path) not in plain]


def wrapped(value, paths, wrap, path=()):
    if path in paths:
        return wrap(value)
    if isinstance(value, dict):
        return {key: wrapped(item, paths, wrap, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [wrapped(item, paths, wrap, (*path, index)) for index, item in enumerate(value)]
    return value


def run(sample, paths=(), wrap=known, changes=None, **options):
    def program():
        declare(sample, wrapped(SAMPLES[sample][1] | (changes or {}), paths, wrap))

    return register(program, with_providers=True, **options)


def refusal(sample, paths, wrap, changes=None):
    """The error, which must have come before any resource."""
    found = []
    with pytest.raises(pulumi.RunError) as error:
        run(sample, paths, wrap, changes, found=found)
    assert [each.token for each in found if not each.token.startswith("pulumi:")] == []
    return str(error.value)


def without_secrets(value):
    if isinstance(value, dict):
        return None if is_secret(value) else {key: without_secrets(item) for key, item in value.items()}
    return list(map(without_secrets, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("sample", SAMPLES)
def test_outputs_give_the_resources_that_their_values_would(sample):
    def described(made):
        return {(each.token, frozenset([each.name, *each.aliases])): (each.sent, each.trigger) for each in made}

    assert described(run(sample, open_to_outputs(sample))) == described(run(sample))


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_preview_that_knows_no_value_has_every_resource(sample):
    paths = open_to_outputs(sample)
    foreseen, made = run(sample, paths, unknown, preview=True), run(sample, paths)
    assert sorted(each.urn for each in foreseen) == sorted(each.urn for each in made)


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_any_one_value_may_be_unknown(sample):
    count = len(run(sample))
    for path in open_to_outputs(sample):
        assert len(run(sample, [path], unknown, preview=True)) == count, path


def test_a_preview_lacks_only_what_depends_on_the_unknown():
    made = run("local", [("budget",), ("users", "ada", "keys", 0)], unknown, preview=True)
    identity, descriptor = one(made, "ClusterIdentity").sent, one(made, "ClusterConfig").sent["descriptor"]
    assert UNKNOWN not in repr(identity)
    assert (descriptor["spending"], descriptor["users"], descriptor["instance_type"]) == (UNKNOWN, UNKNOWN, "8xH100")


@pytest.mark.parametrize("path", OF_PODS, ids=key_name)
def test_a_preview_does_not_take_an_unknown_setting_of_pods_for_a_removed_one(path):
    assert one(run("kubernetes", [path], unknown, preview=True), "ClusterIdentity").sent["software"] == UNKNOWN


def test_a_preview_does_not_take_an_unknown_host_for_an_empty_one():
    assert one(run("ssh", [("ssh", "hosts", 0)], unknown, preview=True), "ClusterGuard").sent["applied"] == UNKNOWN


def test_a_whole_list_or_table_may_be_an_output():
    paths = [("admins",), ("users",), ("aws", "tags")]
    assert {each.urn: each.sent for each in run("aws", paths)} == {each.urn: each.sent for each in run("aws")}


@pytest.mark.parametrize(
    ("sample", "path"),
    [
        ("local", ("nodes",)),
        ("local", ("deletion_protection",)),
        ("local", ("archive",)),
        ("aws", ("provider",)),
        ("aws", ("aws",)),
        ("aws", ("aws", "purchase")),
        ("aws", ("aws", "ssh_from")),
        ("aws-groups", ("groups", "small", "aws", "purchase")),
        ("ssh", ("ssh", "hosts")),
        ("kubernetes", ("kubernetes", "expose")),
        ("s3", ("s3",)),
        ("filer", ("nfs",)),
        ("efs", ("aws", "backups")),
        ("network", ("aws", "zones")),
    ],
)
def test_what_decides_the_resources_is_refused_by_name(sample, path):
    assert f"'x': {'.'.join(path)} decides which resources there are" in refusal(sample, [path], known)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": "lots"}, 'budget = "lots": expected an amount'),
        ({"admins": []}, "admins: `aws` needs the public keys"),
        ({"image": "ubuntu:24.04"}, "image: on `aws`, expected an id"),
        ({"budgt": 1}, "unknown key. Did you mean 'budget'?"),
    ],
)
def test_a_wrong_value_is_refused_before_anything_is_made(changes, message):
    assert message in refusal("aws", [tuple(changes)], known, changes)


def test_a_wrong_plain_value_is_refused_while_others_are_unknown():
    hosts = [{"host": "a.invalid", "prot": 2}, "b.invalid"]
    message = refusal("ssh", [("ssh", "hosts", 1)], unknown, {"ssh": {"hosts": hosts}})
    assert "ssh.hosts[0].prot = 2: unknown key. Did you mean 'port'?" in message


@pytest.mark.parametrize(
    ("sample", "path", "text"),
    [
        ("local", ("webhook",), "hooks.invalid"),
        ("local", ("name",), "Training"),
        ("local", ("slurm", "MaxArraySize"), "5000"),
        ("aws", ("aws", "ssh_from", 0), "203.0.113.7"),
        ("aws", ("aws", "tags", "team"), "optics"),
        ("efs", ("aws", "tags"), "optics"),
        ("kubernetes", ("kubernetes", "ssh_from"), "203.0.113.7"),
    ],
)
def test_a_secret_stays_one_and_stays_out_of_the_descriptor(sample, path, text):
    made = run(sample, [path], pulumi.Output.secret)
    assert text in json.dumps([revealed(each.sent) for each in made])
    assert text not in json.dumps([[each.urn, each.trigger, without_secrets(each.sent)] for each in made])
    for each in made:
        assert without_secrets(each.sent.get("descriptor")) == each.sent.get("descriptor")


@pytest.mark.parametrize("path", [("budget",), ("image",), ("aws", "region"), ("aws", "reservation")])
def test_a_secret_that_would_be_stored_in_plain_text_is_refused(path):
    message = refusal("aws", [path], pulumi.Output.secret)
    assert f"{'.'.join(path)} is a secret" in message
    assert "Output.unsecret" in message


@pytest.mark.parametrize("path", OF_PODS, ids=key_name)
def test_a_secret_among_the_settings_of_pods_is_refused(path):
    assert f"{key_name(path)} is a secret" in refusal("kubernetes", [path], pulumi.Output.secret)


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_any_secret_but_those_that_the_manual_lists_is_refused_by_name(sample):
    for path in open_to_outputs(sample):
        if not key_name(path).startswith(MAY_BE_SECRET):
            assert f"{key_name(path)} is a secret" in refusal(sample, [path], pulumi.Output.secret)


def test_a_wrong_secret_is_not_shown():
    message = refusal("local", [("webhook",)], pulumi.Output.secret, {"webhook": "hooks.invalid/T0/B0"})
    assert "webhook = [secret]: expected an address that starts with https://" in message
    assert "T0" not in message


def test_a_subnet_from_the_same_program_reaches_the_nodes_and_is_waited_for():
    def program():
        subnet = pulumi.CustomResource("aws:ec2/subnet:Subnet", "own", {"cidr": "10.0.0.0/24"})
        subnets = {"us-east-1a": {"public": subnet.id, "private": subnet.id}}
        network = Network("n", {"aws": {"region": "us-east-1", "vpc": "vpc-0123456789a", "subnets": subnets}})
        SharedVolume("v", SAMPLES["efs"][1], network=network)
        GpuCluster("c", SAMPLES["aws-alone"][1], network=network.descriptor)

    made = register(program)
    assert one(made, "Subnet").urn in one(made, "NetworkIdentity").dependencies
    (subnet_id,) = {each.inputs["subnetId"] for each in made if each.kind == "MountTarget"}
    assert subnet_id.startswith("subnet-")
    assert one(made, "LaunchTemplate").inputs["networkInterfaces"][0]["subnetId"] == subnet_id


def test_efs_needs_the_names_of_its_zones_before_anything_is_made():
    found = []
    with pytest.raises(pulumi.RunError, match="zones' names cannot be an Output"):
        register(lambda: SharedVolume("v", SAMPLES["efs"][1], network=known(NETWORK)), found=found)
    assert found == []


def test_the_typed_outputs():
    seen = {}

    def program():
        cluster = GpuCluster("c", {"instance_type": "1xH100", "nodes": 2, "admins": [KEY]})
        bucket, network = declare("s3", name="b"), declare("existing-network")
        login = [cluster.login_address, cluster.login_port, cluster.login_host_key]
        storage = [bucket.bucket_name, bucket.endpoint, declare("volume").mount_path]
        outputs = pulumi.Output.all(login=login, names=cluster.node_names, storage=storage, vpc=network.vpc_id)
        outputs.apply(seen.update)

    register(program)
    assert seen == {
        "login": ["10.0.0.1", 22, "ssh-ed25519 AAAA"],
        "names": ["c-jumphost", "c-0", "c-1"],
        "storage": ["models", "https://s3.invalid", "/mnt/shared-x"],
        "vpc": "vpc-0123456789a",
    }


def test_a_group_with_an_unknown_price_has_the_clusters_idle_stop():
    price = Placeholder("c", ("groups", "a", "price_per_node_hour"))
    groups = {"a": {"instance_type": "1xL40S", "price_per_node_hour": price}}
    spec = validate_known(ClusterSpec, {"instance_type": "1xH100", "idle_stop": "30m", "groups": groups}, "c")
    assert spec.other_groups()["a"]["idle_stop"] == 1800
