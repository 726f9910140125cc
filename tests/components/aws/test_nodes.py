"""What the components ask of AWS, under Pulumi's mocks, against moto's copy of EC2's instance-type data."""

import json

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from tests.support.aws.mocks import IMAGE, NETWORK, one, register
from tests.support.aws.programs import cluster, storage
from tpi.components import GpuCluster, Network, ObjectBucket
from tpi.cost import offers
from tpi.providers.aws import boot
from tpi.providers.aws.hardware import from_description
from tpi.spec import catalog
from tpi.spec.providers import ec2


@pytest.mark.parametrize(
    ("shape", "ec2_type", "efa_cards"),
    [
        ("8xB300", "p6-b300.48xlarge", range(1, 17)),
        ("8xB200", "p6-b200.48xlarge", range(8)),
        ("8xH200", "p5en.48xlarge", range(16)),
        ("8xH100", "p5.48xlarge", range(32)),
        ("1xH100", "p5.4xlarge", [0]),
        ("1xL40S", "g6e.xlarge", []),
        ("32xCPU", "c7i.8xlarge", []),
        ("64xCPU", "c7i.16xlarge", []),
    ],
)
def test_every_catalog_type_has_its_hardware_and_its_efa_layout(shape, ec2_type, efa_cards):
    made, data = register(cluster(instance_type=shape)), INSTANCE_TYPES[ec2_type]
    assert one(made, "Instance", "c-0").inputs["instanceType"] == ec2_type
    cards = one(made, "LaunchTemplate", "c-worker").inputs["networkInterfaces"]
    layout = [(card["networkCardIndex"], card["deviceIndex"], card["interfaceType"]) for card in cards]
    assert layout == [(0, 0, "interface"), *((card, int(card == 0), "efa-only") for card in efa_cards)]
    assert {card["subnetId"] for card in cards} == {"subnet-a1"}

    node, wanted = one(made, "NodeConfig", "c-0").inputs["node"], catalog.InstanceType.parse(shape)
    assert (node["gpus"], node.get("gpu_model"), node["hardware"]["efa"]) == (
        wanted.gpus,
        wanted.gpu_model,
        len(efa_cards),
    )
    (offer,) = (each for each in offers.all_offers() if (each["provider"], each["id"]) == ("aws", shape))
    assert (offer["cpus"], offer["memory_gib"] << 10) == (
        data["VCpuInfo"]["DefaultVCpus"],
        data["MemoryInfo"]["SizeInMiB"],
    )
    assert ec2.CATALOG[shape].efa == data["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
    if wanted.gpus:
        assert abs(offer["gpu_memory_gb"] - data["GpuInfo"]["Gpus"][0]["MemoryInfo"]["SizeInMiB"] / 1024) < 1.5


def test_the_catalog_has_every_gpu_shape_that_ec2_has_and_the_smallest_type_for_each():
    shapes = {}
    for name, data in INSTANCE_TYPES.items():
        machine = from_description(data)
        shapes.setdefault(f"{machine['gpus']}x{machine['gpu_model']}", []).append((machine["cpus"], name))
    assert {name for name in catalog.NAMES if name in shapes} == {name for name in ec2.CATALOG if "CPU" not in name}
    for name in shapes.keys() & ec2.CATALOG.keys():
        assert ec2.CATALOG[name].cpus == min(shapes[name])[0]


def test_the_layout_of_any_ec2_type_is_one_that_ec2_allows():
    for data in INSTANCE_TYPES.values():
        network, interfaces = data["NetworkInfo"], from_description(data)["interfaces"]
        cards = {card["NetworkCardIndex"]: card for card in network["NetworkCards"]}
        assert len({(each["card"], each["device"]) for each in interfaces}) == len(interfaces)
        assert sum(each["type"] != "interface" for each in interfaces) == network.get("EfaInfo", {}).get(
            "MaximumEfaInterfaces", 0
        )
        for each in interfaces:
            assert each["type"] in cards[each["card"]].get("InterfaceTypes", [each["type"]])
            assert each["device"] < cards[each["card"]]["MaximumNetworkInterfaces"]


def test_an_arm_type_by_its_own_name_gets_an_arm_jumphost():
    made = register(cluster(instance_type="G5g.xlarge"))
    assert [one(made, "Instance", name).inputs["instanceType"] for name in ("c-jumphost", "c-0")] == [
        "m7g.large",
        "g5g.xlarge",
    ]


def test_only_the_login_node_faces_outward_and_only_to_the_listed_addresses():
    made = register(cluster())
    inward = [each.inputs for each in made if each.kind == "SecurityGroupIngressRule"]
    assert [(rule["cidrIpv4"], rule["fromPort"], rule["toPort"]) for rule in inward if "cidrIpv4" in rule] == [
        ("203.0.113.7/32", 22, 22)
    ]
    for kind in ("SecurityGroupIngressRule", "SecurityGroupEgressRule"):
        rule = one(made, kind, "c-peers").inputs
        assert (rule["ipProtocol"], rule["referencedSecurityGroupId"]) == ("-1", rule["securityGroupId"])
    (door,) = (rule["securityGroupId"] for rule in inward if "cidrIpv4" in rule)
    assert door in one(made, "LaunchTemplate", "c-login").inputs["networkInterfaces"][0]["securityGroups"]
    assert door not in repr(one(made, "LaunchTemplate", "c-worker").inputs)
    assert one(made, "EipAssociation").name == "c-jumphost"


def test_nodes_are_hardened_and_everything_is_tagged():
    made = register(cluster(deletion_protection=True, aws={"tags": {"team": "vision"}}))
    for instance in (each.inputs for each in made if each.kind == "Instance"):
        assert instance["metadataOptions"] == {
            "httpEndpoint": "enabled",
            "httpTokens": "required",
            "httpPutResponseHopLimit": 1,
        }
        assert (instance["ami"], instance["rootBlockDevice"]["encrypted"], instance["disableApiTermination"]) == (
            IMAGE,
            True,
            True,
        )
        assert instance["rootBlockDevice"]["tags"]["team"] == "vision"
        assert len(instance["userData"]) < boot.LIMIT
        assert "token" not in instance["userData"]
    assert (one(made, "FileSystem").inputs["encrypted"], one(made, "FileSystem").protect) == (True, True)
    untagged = {
        each.kind
        for each in made
        if each.token.startswith("aws:") and each.inputs.get("tags", {}).get("tpi:uuid") != "u-1"
    }
    assert untagged == {
        "EipAssociation",
        "MountTarget",
        "RolePolicy",
        "SecurityGroupEgressRule",
        "SecurityGroupIngressRule",
    }


@pytest.mark.parametrize(
    ("purchase", "market", "grouped"),
    [
        ("on-demand", None, True),
        (
            "spot",
            {
                "marketType": "spot",
                "spotOptions": {
                    "spotInstanceType": "persistent",
                    "instanceInterruptionBehavior": "stop",
                    "validUntil": "2099-01-01T00:00:00Z",
                },
            },
            False,
        ),
        ("spot-once", {"marketType": "spot", "spotOptions": {"spotInstanceType": "one-time"}}, True),
        ("reservation", None, False),
        ("capacity-block", {"marketType": "capacity-block"}, False),
    ],
)
def test_each_way_to_buy(purchase, market, grouped):
    reserved = {"reservation": "cr-0123456789abcdef0"} if purchase in ("reservation", "capacity-block") else {}
    made = register(cluster(deletion_protection=True, aws={"purchase": purchase, **reserved}))
    worker, login = (one(made, "LaunchTemplate", name).inputs for name in ("c-worker", "c-login"))
    assert (worker.get("instanceMarketOptions"), "groupName" in worker.get("placement", {})) == (market, grouped)
    assert ("cr-0123456789abcdef0" in repr(worker)) == bool(reserved)
    assert not login.keys() & {"instanceMarketOptions", "capacityReservationSpecification", "placement"}
    assert ("disableApiTermination" in one(made, "Instance", "c-0").inputs) != purchase.startswith("spot")


def test_a_job_can_reach_the_attached_buckets_and_power_is_the_controllers_alone():
    def program():
        buckets = {
            name: ObjectBucket(
                name, {"provider": "aws", "s3": {"bucket": name, "existing": True}, "aws": {"region": "us-east-1"}}
            )
            for name in ("ours", "sets")
        }
        GpuCluster(
            "c",
            cluster(storage=["ours", "sets:ro"]).spec,
            network=NETWORK,
            storage={n: b.descriptor for n, b in buckets.items()},
        )

    made = register(program)
    rights = json.loads(one(made, "RolePolicy", "c-buckets").inputs["policy"])["Statement"]
    by_resource = {
        statement["Resource"][0]: statement["Action"] for statement in rights if "Condition" not in statement
    }
    assert by_resource.keys() == {
        "*",
        one(made, "NodeConfig", "c-0").inputs["options"]["aws"]["role"],
        *(f"arn:aws:s3:::{name}{inside}" for name in ("ours", "sets") for inside in ("", "/*")),
    }
    assert by_resource["*"] == ["sts:GetCallerIdentity"]
    assert by_resource["arn:aws:s3:::sets/*"] == ["s3:GetObject", "s3:GetObjectVersion"]
    assert "s3:PutObject" in by_resource["arn:aws:s3:::ours/*"]

    power, *_, terminate = json.loads(one(made, "RolePolicy", "c-power").inputs["policy"])["Statement"]
    assert terminate["Condition"] == {
        "ArnLike": {"ec2:InstanceProfile": "arn:aws:iam::*:instance-profile/tpi/u-1/*"},
        "StringEquals": {"ec2:InstanceMarketType": "spot"},
    }
    assert power["Condition"] == {"StringEquals": {"aws:ResourceTag/tpi:uuid": "u-1"}}
    assert [each.name for each in made if each.kind.endswith("Config") and "token" in repr(each.inputs)] == [
        "c-jumphost"
    ]


def test_a_bucket_and_its_replica_are_private_encrypted_versioned_and_protected():
    made = register(storage(type="object", deletion_protection=True, aws={"replicate_to": "eu-west-1"}))
    for name, region in (("s", "us-east-1"), ("s-eu-west-1", "eu-west-1")):
        assert (one(made, "Bucket", name).inputs["region"], one(made, "Bucket", name).protect) == (region, True)
        assert list(one(made, "BucketPublicAccessBlock", name).inputs.values()).count(True) == 4
        assert one(made, "BucketVersioning", name).inputs["versioningConfiguration"] == {"status": "Enabled"}
        assert "AES256" in repr(one(made, "BucketServerSideEncryptionConfiguration", name).inputs)
        assert "s3:DeleteBucket" in one(made, "BucketPolicy", name).inputs["policy"]
    assert one(made, "Bucket", "s").inputs["forceDestroy"] is False
    assert one(made, "BucketReplicationConfig").inputs["rules"][0]["destination"] == {
        "bucket": "arn:aws:s3:::tpi-b-eu-west-1"
    }


def test_a_host_key_is_taken_only_when_it_is_whole():
    key = "ssh-ed25519 " + "A" * 68
    torn = f"{boot.MARK} {key[:30]}[ 12.3] nvidia: loaded\n{key[30:]} end\n"
    assert (boot.host_key(torn), boot.host_key(f"{torn}\r\n{boot.MARK} {key} end\r\n")) == (None, key)


@pytest.mark.parametrize("protected", [True, False])
def test_a_networks_protection_is_one_that_a_destroys_preview_sees(protected):
    spec = {"aws": {"region": "us-east-1", "zones": "us-east-1a"}, "deletion_protection": protected}
    made = register(lambda: Network("n", spec))
    assert [each.kind for each in made if each.protect] == (["Protection"] if protected else [])
