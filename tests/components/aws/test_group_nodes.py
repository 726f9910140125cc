"""Groups of nodes on `aws`: what is registered for them, under Pulumi's mocks."""

from tests.support.aws.mocks import IMAGE, one, register
from tests.support.aws.programs import cluster

RESERVED = {"purchase": "reservation", "reservation": "cr-0123456789abcdef0"}
GROUPS = {
    "small": {"instance_type": "1xL40S", "nodes": 2, "aws": {"purchase": "spot", "disk_gb": 300}},
    "cpu": {"instance_type": "32xCPU"},
    "parked": {"instance_type": "8xB200", "nodes": 0},
}


def test_each_group_has_its_own_machines_and_way_to_buy_them():
    made = register(cluster(aws=RESERVED, groups=GROUPS, deletion_protection=True))
    templates = {each.name: each.inputs for each in made if each.kind == "LaunchTemplate"}
    assert templates.keys() == {"c-login", "c-worker", "c-worker.small", "c-worker.cpu"}
    first, small, cpu = (templates[f"c-worker{suffix}"] for suffix in ("", ".small", ".cpu"))
    assert [len(each["networkInterfaces"]) for each in (first, small, cpu)] == [17, 1, 1]
    assert ["capacityReservationSpecification" in each for each in (first, small, cpu)] == [True, False, False]
    assert ["instanceMarketOptions" in each for each in (first, small, cpu)] == [False, True, False]
    assert [each.get("placement") for each in (first, small, cpu)] == [None, None, {"groupName": "c.cpu"}]

    def described(name):
        instance, config = one(made, "Instance", name).inputs, one(made, "NodeConfig", name).inputs
        machine = instance["instanceType"], instance["rootBlockDevice"]["volumeSize"]
        node = config["node"]["group"], config["node"]["gpus"], config["node"]["hardware"]["efa"]
        return *machine, *node, "spot" in config["options"]["aws"], "disableApiTermination" in instance

    assert described("c-1") == ("p5en.48xlarge", 200, "base", 8, 16, False, True)
    assert described("c-small-n1") == ("g6e.xlarge", 300, "small", 1, 0, True, False)
    assert described("c-cpu-n0") == ("c7i.8xlarge", 200, "cpu", 0, 0, False, True)
    launched_from = {each.inputs["launchTemplate"]["id"] for each in made if each.kind == "Instance"}
    assert len(launched_from) == len(templates)


def test_what_an_adoption_imports_by_its_name_tag_has_its_resources_name_there():
    for each in register(cluster(groups=GROUPS)):
        if each.kind in ("LaunchTemplate", "PlacementGroup"):
            assert each.inputs["tags"]["Name"] == each.name


def test_a_new_group_changes_nothing_that_the_cluster_has_in_aws():
    before, after = (
        {each.urn: (each.sent, each.trigger) for each in register(program) if ":aws:" in f":{each.token}"}
        for program in (cluster(), cluster(groups=GROUPS))
    )
    assert [urn.partition("$")[2] for urn in before if before[urn] != after[urn]] == ["tpi:aws:Placement::c"]


def test_the_text_of_a_replacement_trigger_never_changes():
    made = register(cluster(groups=GROUPS))
    assert [one(made, "Instance", name).trigger for name in ("c-jumphost", "c-0", "c-small-n0")] == [
        f"['us-east-1a', '{IMAGE}', 'm7i.large']",
        f"['us-east-1a', '{IMAGE}', 'p5en.48xlarge', 'on-demand', None, 200]",
        f"['us-east-1a', '{IMAGE}', 'g6e.xlarge', 'spot', None, 300]",
    ]


def test_the_descriptor_has_each_groups_price_and_charges():
    descriptor = one(register(cluster(aws=RESERVED, groups=GROUPS)), "ClusterConfig").inputs["descriptor"]
    assert descriptor["price_per_hour"] == round(2 * 63.296 + 2 * 1.861 + 1.428 + 0.1008, 4)
    assert descriptor["prices"]["groups"] == {"cpu": 1.428, "parked": 113.9328, "small": 1.861}
    assert descriptor["quote"]["groups"].keys() == {"cpu", "small"}
    charges = descriptor["charges"]
    assert (charges["reservation"]["per_hour"], "spot" in charges) == (2 * 63.296, False)
    assert charges["groups"] == {"cpu": {}, "small": {"spot": {"type": "g6e.xlarge", "zone": "us-east-1a"}}}
    assert charges["disks"] == round(((100 + 2 * 200 + 2 * 300 + 200) * 0.08 + 3.65) / 730, 6)
