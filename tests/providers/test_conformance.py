"""What every provider has to satisfy before anything is up. tests/support/conformance.py has the rest."""

import importlib
import re
from dataclasses import replace

import pytest

from tests.support.client import public_key
from tpi import providers
from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.formats.prices import Charges, NodePrices
from tpi.formats.providers import NAMES, Site
from tpi.formats.resource_types import NodeShape, Software
from tpi.providers.base import EditNotes
from tpi.spec.cluster import TABLES, ClusterSpec
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec

NAMESPACE = {"context": "lab", "namespace": "ml"}
# For each provider: the least that makes a cluster of two workers and a jumphost, and a shared volume if it has such.
EXAMPLES = {
    "local": ({"nodes": 2}, {}),
    "ssh": (
        {"ssh": {"jumphost": "door", "hosts": ["gpu1", "gpu2"]}},
        {"ssh": {"host": "door", "clients": ["gpu1"]}},
    ),
    "aws": (
        {"nodes": 2, "aws": {"region": "us-east-1", "ssh_from": "203.0.113.7"}},
        {"aws": {"region": "us-east-1"}},
    ),
    "kubernetes": (
        {"nodes": 2, "image": "registry.example/node:1", "kubernetes": NAMESPACE},
        {"kubernetes": NAMESPACE},
    ),
}


@pytest.fixture(params=NAMES)
def provider(request):
    return providers.get(request.param)


def cluster(provider, **keys):
    values = {"provider": provider.name, "instance_type": "8xH100", "admins": [public_key("admin")]}
    return validate(ClusterSpec, values | EXAMPLES[provider.name][0] | keys, "example")


def volumes(provider):
    values = {"provider": provider.name, "size_gb": 100}
    return [validate(StorageSpec, values | keys, "example") for keys in EXAMPLES[provider.name][1:]]


def inputs(provider, spec):
    """As much of the identity's inputs as is the provider's."""
    values = {
        "cluster": "c",
        "jumphost": spec.has_jumphost,
        "login": spec.node_names("c")[0],
        "nodes": provider.node_shapes("c", spec),
        "location": spec.table.location,
    }
    return values | ({"state_volume": state} if (state := provider.state_volume(spec)) else {})


def test_it_is_registered_in_every_layer(provider):
    assert providers.get(provider.name) is provider
    assert provider.name == TABLES[provider.name].PROVIDER
    assert importlib.util.find_spec(f"tpi.components.{provider.name}")


def test_a_name_that_no_provider_has_is_refused():
    with pytest.raises(TpiError, match="does not know the provider 'gcp'"):
        providers.get("gcp")


def test_its_traits_agree_with_its_stack_files(provider):
    assert bool(cluster(provider).table.unstoppable) != provider.traits.can_stop
    assert bool(provider.traits.start_within) == provider.traits.can_stop
    assert cluster(provider).table.regions or not provider.traits.state_in_s3


def test_each_node_has_a_shape_and_only_workers_a_type(provider):
    shapes = provider.node_shapes("c", cluster(provider))
    parsing.require(dict[str, NodeShape], shapes)
    assert {node: shape["type"] for node, shape in shapes.items()} == {
        "c-jumphost": "",
        "c-0": "8xH100",
        "c-1": "8xH100",
    }
    assert next(iter(shapes)) == "c-jumphost"


def test_what_goes_into_the_state_has_its_format(provider):
    spec = cluster(provider)
    parsing.require(Software, provider.software(spec, provider.built_in_volumes([])))
    parsing.require(NodePrices, provider.pricing.node_prices(spec))
    parsing.require(Charges, provider.pricing.charges(spec, None, ""))
    for site in (spec.table.location, *(volume.location("data") for volume in volumes(provider))):
        parsing.require(Site, site)
        assert site.keys() <= Site.__annotations__.keys()


def test_an_edit_of_who_has_an_account_disturbs_no_node(provider):
    old, new = cluster(provider), cluster(provider, users={"ada": {"keys": [public_key("ada")]}})
    provider.check_edit(inputs(provider, old), inputs(provider, new))
    provider.check_resources("c", old, new)
    assert provider.node_shapes("c", old) == provider.node_shapes("c", new)
    assert provider.software(old, []) == provider.software(new, [])
    assert (provider.replaced_nodes("c", old, new), provider.describe_edit("c", old, new)) == ([], EditNotes())


def test_another_instance_type_changes_every_worker_and_not_the_jumphost(provider):
    old, new = cluster(provider), cluster(provider, instance_type="8xH200")
    before, after = provider.node_shapes("c", old), provider.node_shapes("c", new)
    assert [node for node in before if before[node] != after[node]] == ["c-0", "c-1"]
    assert "c-jumphost" not in provider.replaced_nodes("c", old, new)


def test_a_cluster_cannot_be_moved_away_from_its_homes(provider):
    old = inputs(provider, cluster(provider))
    moved = old | {"location": {key: f"other-{value}" for key, value in old["location"].items()}}
    if provider.traits.borrowed_machines:
        moved["nodes"] = old["nodes"] | {"c-jumphost": {"type": "", "host": "another"}}
    if moved == old:
        assert provider.traits.on_this_machine
    else:
        with pytest.raises(TpiError, match="homes and jobs"):
            provider.check_edit(old, moved)


def test_only_what_is_billed_or_priced_by_its_file_counts_as_spend(provider):
    pricing = provider.pricing
    for spec in (cluster(provider), *volumes(provider)):
        assert bool(pricing.price(spec).counted) == provider.traits.billed
    priced = cluster(provider, price_per_node_hour=10)
    assert pricing.node_prices(priced)["worker"] == 10
    assert pricing.for_limits(priced) >= pricing.price(priced).counted >= 20


def test_all_that_it_offers_can_be_asked_for_at_that_price(provider):
    for offer in provider.offers():
        spec = cluster(provider, instance_type=offer.instance_type)
        assert (spec.instance_type, provider.pricing.node_prices(spec)["worker"]) == (
            offer.instance_type,
            offer.price_per_hour,
        )
    assert provider.offers() or not provider.traits.billed


def test_its_volumes_are_for_its_own_clusters_alone(provider):
    for volume in volumes(provider):
        storage = volume.as_planned("data")
        assert provider.backing(storage).storage == storage
        assert provider.describe_location(storage.backing, storage.site)
        cluster(provider).require_mountable(storage)
        for other in set(providers.every()) - {provider}:
            with pytest.raises(TpiError, match=f"only to clusters on {provider.name}"):
                cluster(other).require_mountable(storage)


def test_it_reaches_any_s3_server_and_refuses_an_unknown_backing(provider):
    bucket = validate(StorageSpec, {"type": "object", "s3": {"endpoint": "https://s3.example"}}, "").as_planned("b")
    assert provider.backing(bucket).fixed_keys[0] == "s3"
    bucket.require_reachable_from(provider.name, cluster(provider).table.place)
    with pytest.raises(TpiError, match="no storage of the kind 'tape'"):
        provider.backing(replace(bucket, backing="tape"))


def test_it_explains_no_error_that_is_not_its_own(provider):
    assert provider.explain("error: the program exited with status 1") is None


def test_its_progress_is_for_its_own_resources(provider):
    for resource_type, messages in provider.progress.items():
        assert re.match(f"(tpi:)?{provider.name}:", resource_type)
        assert messages.keys() <= {"create", "create-replacement", "update", "delete"}
        assert all(message.format("c-0") for message in messages.values())
