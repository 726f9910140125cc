"""The real Terraform AWS provider judges what the components register: is it valid, and what would an edit do?"""

import os

import pytest

from tests.support.aws import terraform
from tests.support.aws.cloud import Cloud
from tests.support.aws.mocks import register
from tests.support.aws.plugin import NAMED
from tests.support.aws.programs import KEY, OTHER_KEY, cluster, network, storage
from tpi.spec.providers import ec2

RESERVED = {"reservation": "cr-0123456789abcdef0"}
GROUPS = {"small": {"instance_type": "1xL40S", "aws": {"purchase": "spot"}}, "cpu": {"instance_type": "32xCPU"}}
OPENZFS = {"filesystem": "openzfs", "zone": "us-east-1b"}
BUCKET = {"id": "b", "uuid": "b", "provider": "aws", "type": "object", "backing": "aws-bucket", "site": {"bucket": "b"}}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with (
        Cloud(tmp_path_factory.mktemp("cloud")).running() as cloud,
        terraform.Provider({**os.environ, **cloud.variables}) as it,
    ):
        it.configure({"region": "us-east-1"})
        yield it


def of_aws(program):
    """Pulumi would name these."""
    found = [each for each in register(program) if each.token.startswith("aws:")]
    for each in (each for each in found if each.kind in NAMED):
        each.inputs["name"] = each.name
    return {(each.token, each.name): each for each in found}


PROGRAMS = {
    **{shape: cluster(instance_type=shape) for shape in ec2.CATALOG},
    "one node": cluster(instance_type="1xH100", nodes=1, deletion_protection=True, aws={"tags": {"cost centre": "7"}}),
    **{way: cluster(aws={"purchase": way}) for way in ("spot", "spot-once")},
    **{way: cluster(aws={"purchase": way, **RESERVED}) for way in ("reservation", "capacity-block")},
    "groups": cluster(groups=GROUPS),
    "network": network(),
    "efs": storage(aws={"backups": True}),
    "openzfs": storage(size_gb=1000, aws=OPENZFS | {"backups": True, "throughput": 1280}),
    "bucket": storage(type="object", deletion_protection=True, aws={"replicate_to": ["eu-west-1", "us-west-2"]}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_resource_is_valid(provider, name):
    made = of_aws(PROGRAMS[name])
    assert made
    for each in made.values():
        provider.validate(each.token, each.inputs)
        assert provider.plan(each.token, each.inputs)[1]


def test_the_provider_does_catch_a_mistake(provider):
    template = of_aws(cluster())["aws:ec2/launchTemplate:LaunchTemplate", "c-worker"]
    template.inputs["networkInterfaces"][1]["interfaceType"] = "efa_only"
    with pytest.raises(terraform.Refused, match="interface_type"):
        provider.validate(template.token, template.inputs)


def _as_made(value):
    if isinstance(value, dict):
        return {key: _as_made(item) for key, item in value.items()}
    return [*map(_as_made, value)] if isinstance(value, list) else None if value == terraform.NOT_KNOWN else value


def effects(provider, before, after):
    """What an edit does to each resource that was there: deletes it, replaces it, or changes these fields."""
    old, new, found = of_aws(before), of_aws(after), {}
    for key, was in old.items():
        label = f"{was.kind} {was.name}"
        if key not in new or new[key].trigger != was.trigger:
            found[label] = "replace" if key in new else "delete"
        elif new[key].inputs != was.inputs:
            state = {"values": _as_made(provider.plan(was.token, was.inputs)[0]) | {"id": "lt-0123456789abcdef0"}}
            noise = provider.plan(was.token, was.inputs, state, was.ignored)[1]  # Of what only AWS would fill in.
            _, changed, replaced = provider.plan(was.token, new[key].inputs, state, was.ignored)
            if fields := sorted(set(changed) - set(noise) - {"tags_all"}):
                found[label] = "replace" if set(replaced) & set(fields) else fields
    return found


INSTANCES = ["Instance c-jumphost", "Instance c-0", "Instance c-1"]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"users": {"ada": {"keys": OTHER_KEY}}}, {"RolePolicy c-buckets": ["policy"]}),
        ({"admins": [KEY, OTHER_KEY]}, {}),
        ({"nodes": 4}, {}),
        ({"groups": GROUPS}, {}),
        ({"packages": "htop", "slurm": {"MaxArraySize": 5}, "name": "Ours"}, {}),
        ({"nodes": 1, "jumphost": True}, {"Instance c-1": "delete"}),
        ({"attached": {"b": BUCKET}}, {"RolePolicy c-buckets": ["policy"]}),
        ({"aws": {"ssh_from": "198.51.100.0/24"}}, {"SecurityGroupIngressRule c-ssh-203.0.113.7/32": "delete"}),
        ({"deletion_protection": True}, {name: ["disable_api_termination"] for name in INSTANCES}),
    ],
)
def test_a_routine_edit_neither_replaces_nor_restarts_a_node(provider, edit, expected):
    assert effects(provider, cluster(), cluster(**edit)) == expected


def test_tags_change_only_tags(provider):
    found = effects(provider, cluster(), cluster(aws={"tags": {"team": "vision"}}))
    assert {name: found.pop(name) for name in INSTANCES} == {name: ["root_block_device", "tags"] for name in INSTANCES}
    assert {tuple(fields) for fields in found.values()} == {("tags",)}


@pytest.mark.parametrize(
    ("edit", "replaced"),
    [
        ({"instance_type": "8xH100"}, INSTANCES[1:]),
        ({"aws": {"purchase": "spot"}}, [*INSTANCES[1:], "PlacementGroup c"]),
        ({"aws": {"disk_gb": 500}}, INSTANCES[1:]),
        ({"image": "ami-0fedcba9876543210"}, INSTANCES),
        ({"aws": {"zone": "us-east-1b"}}, [*INSTANCES, "MountTarget c-state", "PlacementGroup c"]),
    ],
)
def test_other_machines_replace_nodes_and_never_the_state_or_the_address(provider, edit, replaced):
    found = effects(provider, cluster(), cluster(**edit))
    assert sorted(name for name, effect in found.items() if isinstance(effect, str)) == sorted(replaced)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (storage(), storage(deletion_protection=True, aws={"backups": True}), {}),
        (
            storage(size_gb=100, aws=OPENZFS),
            storage(size_gb=200, aws=OPENZFS | {"throughput": 320}),
            {"OpenZfsFileSystem s-data": ["storage_capacity", "throughput_capacity"]},
        ),
        (storage(type="object"), storage(type="object", aws={"replicate_to": "eu-west-1"}), {}),
        (storage(type="object"), storage(type="object", deletion_protection=True), {"BucketPolicy s": ["policy"]}),
        (network(), network(zones=["us-east-1c", "us-east-1a", "us-east-1b"]), {}),
    ],
)
def test_storage_and_networks_are_edited_in_place(provider, before, after, expected):
    assert effects(provider, before, after) == expected
