"""The checks before a cluster with groups rents anything, and the zone that they choose."""

import pytest

from tests.support.aws import programs
from tests.support.aws.cloud import ACCOUNT, REGION
from tpi.components.aws.kinds import Placement
from tpi.errors import BadInput, TpiError
from tpi.formats.unknowns import UNKNOWN
from tpi.providers.aws import placement, preflight
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate

SITE = {"region": REGION, "account": ACCOUNT, "network": "n"}
A, B = ZONES = [f"{REGION}a", f"{REGION}b"]
OFFERED = {"p5en.48xlarge": [A, B], "m7i.large": [A, B], "c7i.8xlarge": [A, B], "g6e.xlarge": [B], "p5.4xlarge": [A]}
SMALL, CPU = {"small": {"instance_type": "1xL40S"}}, {"cpu": {"instance_type": "32xCPU"}}


@pytest.fixture(autouse=True)
def offers(cloud, monkeypatch):
    real = preflight.Api.all

    def listed(api, operation, path, **request):
        if operation == "describe_instance_type_offerings" and "Filters" in request:
            types = request["Filters"][0]["Values"]
            return [{"InstanceType": name, "Location": zone} for name in types for zone in OFFERED[name]]
        return real(api, operation, path, **request)

    monkeypatch.setattr(preflight.Api, "all", listed)


def request(**keys):
    inputs = placement.request(validate(ClusterSpec, programs.cluster(**keys).spec, "file"), SITE, ZONES)
    return {key: value for key, value in inputs.items() if value is not None}  # As Pulumi hands them over.


def placed(**keys):
    return Placement().create(request(**keys))[1]


def reserved(cloud, name, instance_type, zone):
    found = {"State": "active", "TotalInstanceCount": 2, "AvailabilityZone": zone, "InstanceType": instance_type}
    cloud.reservations.append({"CapacityReservationId": name, **found})
    return {"purchase": "reservation", "reservation": name}


def test_the_zone_offers_every_groups_type():
    assert [placed(groups=groups)["zone"] for groups in (CPU, SMALL)] == [A, B]
    assert placed(groups=SMALL)["machines"]["small"]["gpu_model"] == "L40S"
    with pytest.raises(TpiError, match=r"p5en.48xlarge with p5.4xlarge with g6e.xlarge with m7i.large is not offered"):
        placed(groups=SMALL | {"one": {"instance_type": "1xH100"}})


def test_a_new_group_never_moves_the_others_to_another_zone(cloud):
    state = placed()
    del state["machines"]  # An earlier tpi's has none.
    assert Placement().update(state, request()) is None
    assert Placement().update(state, request(groups=CPU))["zone"] == A
    with pytest.raises(TpiError, match=f"It is in {B}: set `aws.zone`.*would also replace the nodes of base"):
        Placement().update(state, request(groups=SMALL))
    elsewhere = {"cpu": CPU["cpu"] | {"aws": reserved(cloud, "cr-0123456789a", "c7i.8xlarge", B)}}
    with pytest.raises(TpiError, match=f"groups.cpu.aws.reservation: .* in {B}, and the cluster's other nodes are in"):
        Placement().update(state, request(groups=elsewhere))
    assert Placement().update(state, request(groups=SMALL, aws={"zone": B}))["zone"] == B
    assert Placement().update(state, request(instance_type="1xL40S"))["zone"] == B  # No worker stays anyway.
    assert Placement().foresee(state, request(groups=CPU) | {"image": UNKNOWN})["machines"] == UNKNOWN


def test_a_reservation_is_one_groups_and_once_it_has_ended_holds_up_no_other(cloud):
    first = reserved(cloud, "cr-0123456789a", "p5en.48xlarge", B)
    state = placed(aws=first, groups=CPU)
    assert state["zone"] == B
    with pytest.raises(TpiError, match=f"cr-0123456789b is in {A}, and cr-0123456789a is in {B}"):
        placed(aws=first, groups={"cpu": CPU["cpu"] | {"aws": reserved(cloud, "cr-0123456789b", "c7i.8xlarge", A)}})
    with pytest.raises(BadInput, match=r"groups\.cpu\.aws\.reservation: another group has cr-0123456789a"):
        request(aws=first, groups={"cpu": CPU["cpu"] | {"aws": first}})
    cloud.reservations[0]["State"] = "expired"
    assert Placement().update(state, request(aws=first, groups=CPU | SMALL))["zone"] == B
    with pytest.raises(TpiError, match="cr-0123456789a is expired"):
        Placement().update(state, request(aws=first, groups=CPU, nodes=3))


def test_groups_that_share_a_quota_are_added_up(cloud, monkeypatch):
    monkeypatch.setattr(cloud, "quota", 399)
    with pytest.raises(TpiError, match="needs 400 vCPUs of on-demand P instances"):
        placed(groups={"one": {"instance_type": "1xH100"}})
    assert placed(groups={"one": {"instance_type": "1xH100", "aws": {"purchase": "spot"}}})["zone"] == A


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"instance_type": "g5g.xlarge"}, "groups.x.instance_type: g5g.xlarge is arm64, and p5en.48xlarge is x86_64"),
        ({"instance_type": "p5.84xlarge"}, "groups.x.instance_type: us-east-1 has no p5.84xlarge"),
        ({"instance_type": "2xH100"}, "groups.x.instance_type = .*tpi knows no EC2 type of this shape"),
        ({"instance_type": "1xL40S", "spot": True}, r"groups.x.spot = true: .*`aws: \{purchase: spot\}`"),
        ({"instance_type": "1xL40S", "aws": {"purchase": "reservation"}}, "groups.x.aws = .*go together"),
        ({"instance_type": "1xL40S", "aws": {"zone": B}}, "groups.x.aws.zone = .*unknown key"),
        ({"instance_type": "1xL40S", "kubernetes": {"cpus": 1}}, "groups.x.kubernetes: this needs `provider: kub"),
        ({"instance_type": "1xL40S", "idle_stop": "1h", "aws": {"purchase": "spot-once"}}, "groups.x.idle_stop: EC2"),
    ],
)
def test_a_bad_group_is_named(group, message):
    with pytest.raises(TpiError, match=message):
        placed(groups={"x": group})


def test_one_time_spot_keeps_the_cluster_from_stopping_and_no_other_group_from_sleeping():
    once = {"x": {"instance_type": "1xL40S", "idle_stop": "never", "aws": {"purchase": "spot-once"}}}
    spending = validate(ClusterSpec, programs.cluster(groups=once, idle_stop="1h").spec, "file").spending()
    assert spending.keys() == {"idle_stop", "unstoppable"}
    with pytest.raises(BadInput, match="budget: EC2 cannot stop one-time spot"):
        request(groups=once, budget=10)
