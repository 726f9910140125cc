"""The provider protocol, with a kind of resource that repeats its input."""

import pytest
from google.protobuf import json_format, struct_pb2
from pulumi.runtime.proto import provider_pb2 as pb
from pulumi.runtime.proto.provider_pb2 import PropertyDiff

from tpi.components.plugin import kinds
from tpi.components.plugin.kind import Kind
from tpi.components.plugin.properties import is_secret
from tpi.components.plugin.server import Provider, changed_paths
from tpi.errors import TpiError
from tpi.formats.pulumi import SECRET_SIGNATURE
from tpi.formats.resource_types import IDENTITY
from tpi.formats.unknowns import UNKNOWN

URN = "urn:pulumi:s::p::tpi:index:Echo::x"
ADDRESS = "https://hooks.invalid/T0"


def secret(value):
    return {SECRET_SIGNATURE: "1b47061264138c4ac30d75fd1eb44270", "value": value}


def struct(**values):
    return json_format.ParseDict(values, struct_pb2.Struct())


class Echo(Kind):
    after_failure = {"applied": ""}

    def check(self, old, new):
        self.checked = new

    def create(self, inputs):
        return "id", {"quoted": f"Posted to {inputs['url']}.", "applied": "yes"}

    def update(self, state, inputs):
        raise TpiError(f"Cannot go from {state['url']} to {inputs['url']}.")


class Context:
    trailers = ()

    def abort(self, code, message):
        raise RuntimeError(message)

    def set_trailing_metadata(self, trailers):
        self.trailers = trailers


@pytest.fixture
def echo(monkeypatch):
    kind = Echo()
    monkeypatch.setattr(kinds, "for_urn", lambda urn: kind)
    return kind


def test_a_diff_names_each_property():
    old = {"users": {"ada": {"sudo": False}, "b.c": {"sudo": False}}, "same": [1]}
    new = {"users": {"ada": {"sudo": True}, "eve": {"sudo": False}}, "same": [1]}
    assert dict(changed_paths(old, new)) == {
        "users.ada.sudo": PropertyDiff.UPDATE,
        'users["b.c"]': PropertyDiff.DELETE,
        "users.eve": PropertyDiff.ADD,
    }


def test_a_value_that_becomes_a_secret_differs_and_no_path_leads_into_one():
    old, new = {"url": ADDRESS, "table": secret({"a": 1})}, {"url": secret(ADDRESS), "table": secret({"b": 1})}
    assert dict(changed_paths(old, new)) == {"url": PropertyDiff.UPDATE, "table": PropertyDiff.UPDATE}


def test_a_secret_stays_one_and_so_does_an_output_that_quotes_it(echo):
    reply = Provider().Create(pb.CreateRequest(urn=URN, properties=struct(url=secret(ADDRESS))), Context())
    expected = {"url": secret(ADDRESS), "quoted": secret(f"Posted to {ADDRESS}."), "applied": "yes"}
    assert json_format.MessageToDict(reply.properties) == expected


def test_what_goes_into_the_descriptor_does_not_become_a_secret_by_chance():
    software = {"image": "ubuntu:24.04", "driver": ""}
    inputs = {"nodes": {"a-0": {}}, "software": software, "admins": [], "slurm": secret({"SlurmUser": ["ubuntu"]})}
    inputs |= {"provider": "local", "login": "a-0"}
    state = struct(**inputs, installed={"a-0": software}, rollouts=0, behind=[])
    urn, news = f"urn:pulumi:s::p::{IDENTITY}::a", struct(**inputs | {"admins": ["ssh-ed25519 AAAA ubuntu@desk"]})
    request = pb.UpdateRequest(urn=urn, olds=state, old_inputs=struct(**inputs), news=news, preview=True)
    outputs = json_format.MessageToDict(Provider().Update(request, Context()).properties)
    assert [key for key, value in outputs.items() if is_secret(value)] == ["slurm"]


def test_a_failure_shows_no_secret_and_records_none_in_plain_text(echo):
    old, context = struct(url=secret(ADDRESS)), Context()
    request = pb.UpdateRequest(urn=URN, olds=old, old_inputs=old, news=struct(url=secret(f"{ADDRESS}/new")))
    with pytest.raises(RuntimeError, match=r"^Cannot go from \[secret\] to \[secret\].$"):
        Provider().Update(request, context)
    ((_, details),) = context.trailers
    assert details.count(ADDRESS.encode()) == details.count(SECRET_SIGNATURE.encode()) == 2


def test_a_check_takes_what_a_preview_does_not_know_for_unchanged(echo):
    olds = struct(size=5, site={"zone": "a"}, keys=["k"])
    news = struct(size=UNKNOWN, site={"zone": UNKNOWN, "vpc": UNKNOWN, "region": "r"}, keys=["k", UNKNOWN])
    Provider().Check(pb.CheckRequest(urn=URN, olds=olds, news=news), Context())
    assert echo.checked == {"size": 5, "site": {"zone": "a", "region": "r"}, "keys": ["k"]}
