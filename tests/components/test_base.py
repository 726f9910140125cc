"""The caller's options: `providers`, `parent` and `protect`, on each provider's declarations."""

import json

import pulumi
import pulumi_aws
import pulumi_kubernetes
import pytest

from tests.components.samples import SAMPLES, declare
from tests.support.aws.mocks import ACCOUNT, one, register
from tpi.components.base import Declarations, declarations_of
from tpi.components.plugin.identity import ClusterIdentity
from tpi.errors import TpiError
from tpi.formats import providers
from tpi.remote import aws_api
from tpi.remote.kubectl import Kubectl


def kubeconfig(current, **servers):
    return json.dumps(
        {
            "current-context": current,
            "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
            "clusters": [{"name": name, "cluster": {"server": server}} for name, server in servers.items()],
        }
    )


@pytest.fixture(autouse=True)
def operator(monkeypatch):
    """Whose own calls lead to ACCOUNT, and to the context `lab`."""
    own = kubeconfig("other", lab="https://lab.invalid", other="https://other.invalid")
    monkeypatch.setattr(aws_api, "account", lambda region: ACCOUNT)
    monkeypatch.setattr(Kubectl, "__call__", lambda *arguments: own)
    for variable in ("AWS_REGION", "AWS_DEFAULT_REGION", "KUBECONFIG"):
        monkeypatch.delenv(variable, raising=False)


def given(sample, settings, how="providers", **options):
    def program():
        package = pulumi_kubernetes if "kubernetes" in SAMPLES[sample][1] else pulumi_aws
        provider = package.Provider("mine", **settings)
        opts = (
            pulumi.ResourceOptions(provider=provider)
            if how == "provider"
            else pulumi.ResourceOptions(providers=[provider])
        )
        if how == "parent":
            opts = pulumi.ResourceOptions(parent=pulumi.ComponentResource("my:index:Team", "team", None, opts))
        declare(sample, opts=opts)

    return register(program, with_providers=True, **options)


@pytest.mark.parametrize("provider", providers.NAMES)
def test_every_provider_has_declarations(provider):
    assert isinstance(declarations_of(provider), Declarations)


@pytest.mark.parametrize("how", ["provider", "providers", "parent"])
@pytest.mark.parametrize("sample", ["aws", "efs", "aws-bucket", "network", "kubernetes", "claim"])
def test_the_callers_provider_makes_the_same_resources(sample, how):
    made = given(sample, {"context": "lab"} if "kubernetes" in SAMPLES[sample][1] else {"region": "us-east-1"}, how)
    assert [each.name for each in made if each.token.startswith("pulumi:providers")] == ["mine"]
    foreign = [each for each in made if not each.token.startswith(("tpi:", "pulumi:"))]
    assert foreign
    assert all("::mine::" in each.provider for each in foreign)
    usual = {(each.token, each.name): each.sent for each in register(lambda: declare(sample))}
    assert {(each.token, each.name): each.sent for each in made if each.name != "mine"} == usual


@pytest.mark.parametrize("preview", [False, True])
@pytest.mark.parametrize(
    ("sample", "settings", "message"),
    [
        ("aws", {"region": "eu-west-1"}, "is for eu-west-1, and `aws.region` is us-east-1"),
        ("network", {}, "names no region.*Pass one with region='us-east-1'"),
        ("kubernetes", {}, "leads to https://other.invalid.*context='lab'"),
        ("claim", {"kubeconfig": kubeconfig("lab", lab="https://far.invalid")}, "leads to https://far.invalid"),
        ("claim", {"kubeconfig": "token: [hidden"}, "neither a file nor a kubeconfig's text.$"),
        ("claim", {"context": "lab", "render_yaml_to_directory": "out"}, "only writes YAML"),
    ],
)
def test_a_provider_that_leads_elsewhere_is_refused_before_anything_is_made(sample, settings, message, preview):
    found = []
    with pytest.raises(pulumi.RunError, match=message):
        given(sample, settings, found=found, preview=preview)
    assert [each.name for each in found if each.name != "mine"] == []


def test_a_provider_for_another_account_is_refused(monkeypatch):
    monkeypatch.setattr(aws_api, "account", lambda region: "999999999999")
    found = []
    with pytest.raises(pulumi.RunError, match=f"is for account {ACCOUNT}.*are for 999999999999. Set AWS_PROFILE"):
        given("aws", {"region": "us-east-1"}, found=found)
    assert [each.name for each in found] == ["mine"]


def test_a_kubeconfig_of_its_own_may_call_the_same_kubernetes_otherwise(tmp_path):
    (tmp_path / "config").write_text(text := kubeconfig("eks", eks="https://lab.invalid"))
    for value in (text, str(tmp_path / "config")):
        assert one(given("claim", {"kubeconfig": value}), "PersistentVolumeClaim")


def test_an_identifier_that_would_replace_every_object_is_refused_of_a_cluster_that_is_up():
    def identity(**settings):
        return one(given("kubernetes", {"context": "lab", **settings}), "ClusterIdentity").inputs

    before = one(register(lambda: declare("kubernetes")), "ClusterIdentity").inputs
    assert identity(cluster_identifier="lab/ml") == before
    with pytest.raises(TpiError, match="Pulumi would replace every resource"):
        ClusterIdentity.check_edit(before, identity(cluster_identifier="mine"))


@pytest.mark.parametrize("sample", ["aws", "efs", "existing-bucket", "kubernetes", "ssh"])
def test_two_components_share_a_parent_and_inherit_its_protection(sample):
    def program():
        team = pulumi.ComponentResource("my:index:Team", "team", None, pulumi.ResourceOptions(protect=True))
        for name in ("one", "two"):
            declare(sample, opts=pulumi.ResourceOptions(parent=team), name=name)

    made = register(program, with_providers=True)
    assert len({each.urn for each in made}) == len(made)
    assert all("my:index:Team$tpi:index:" in each.parent and each.protect for each in made)
