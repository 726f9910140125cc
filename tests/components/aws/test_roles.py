"""Which session may do what, by the policies that the components register, and IAM's rules for one account."""

import json
from fnmatch import fnmatchcase
from typing import NamedTuple

import pytest

from tests.support.aws.mocks import ACCOUNT, NETWORK, one, register
from tests.support.aws.programs import cluster
from tests.support.client import public_key
from tpi.components import GpuCluster, ObjectBucket

OBJECT = "arn:aws:s3:::models/weights"


def matches(value, patterns):
    return any(fnmatchcase(value, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns))


def applies(statement, action, context):
    def holds(operator, key, wanted):
        found = key in context and matches(context[key], wanted)
        return {"StringEquals": found, "StringLike": found, "ArnLike": found, "StringNotLike": not found}[operator]

    conditions = statement.get("Condition", {}).items()
    return matches(action, statement["Action"]) and all(
        holds(op, *pair) for op, its in conditions for pair in its.items()
    )


class Session(NamedTuple):
    """Of the nodes' role."""

    made: list
    name: str

    @property
    def role(self):
        return one(self.made, "NodeConfig", "c-0").inputs["options"]["aws"]["role"]

    def _context(self):
        return {"aws:userid": f"AROAEXAMPLE:{self.name}", "aws:PrincipalArn": self.role}

    def _effects(self, action, resource):
        statements = json.loads(one(self.made, "RolePolicy", "c-buckets").inputs["policy"])["Statement"]
        return {
            s["Effect"] for s in statements if matches(resource, s["Resource"]) and applies(s, action, self._context())
        }

    def may(self, action, resource):
        return self._effects(action, resource) == {"Allow"}

    def may_take(self, part, session_name):
        """It knows the token."""
        context = self._context() | {"sts:RoleSessionName": session_name, "sts:ExternalId": "token"}
        statements = json.loads(one(self.made, "Role", f"c-{part}").inputs["assumeRolePolicy"])["Statement"]
        trusted = {each["Principal"].get("AWS") for each in statements if applies(each, "sts:AssumeRole", context)}
        effects = self._effects("sts:AssumeRole", self.role if part == "node" else "the controller's")
        by_account = f"arn:aws:iam::{ACCOUNT}:root" in trusted and "Allow" in effects
        return "Deny" not in effects and (self.role in trusted or by_account)


def registered(*users, **values):
    def program():
        table = {"provider": "aws", "s3": {"bucket": "models", "existing": True}, "aws": {"region": "us-east-1"}}
        spec = cluster(storage=["models"], users={name: {"keys": [public_key(name)]} for name in users}, **values).spec
        GpuCluster("c", spec, network=NETWORK, storage={"models": ObjectBucket("models", table).descriptor})

    return register(program)


def root_on(made, node):
    return Session(made, one(made, "Node", node).inputs["instance"])


@pytest.mark.parametrize(("values", "login"), [({}, "c-jumphost"), ({"nodes": 1}, "c-0")])
def test_only_root_on_the_login_node_can_take_the_controllers_role(values, login):
    instance = root_on(registered(**values), login).name
    made = registered("ada", instance, **values)
    assert root_on(made, login).may_take("controller", "tpi-controller")
    for user in ("ada", "tpi", instance):
        assert root_on(made, "c-0").may_take("node", f"user.{user}")
        for part in ("controller", "node"):
            for name in ("tpi-controller", instance, "user.ada"):
                assert not Session(made, f"user.{user}").may_take(part, name)


def test_root_on_a_worker_cannot_pass_for_the_login_node():
    made = registered()
    assert not root_on(made, "c-0").may_take("controller", "tpi-controller")
    assert not root_on(made, "c-0").may_take("node", root_on(made, "c-jumphost").name)


def test_a_users_keys_end_with_their_account_and_no_instance_changes():
    before, after = registered("ada", "adam"), registered("ada")
    assert Session(before, "user.adam").may("s3:PutObject", OBJECT)
    assert not Session(after, "user.adam").may("s3:GetObject", OBJECT)
    for session in (Session(after, "user.ada"), Session(after, "user.tpi"), root_on(after, "c-0")):
        assert session.may("s3:PutObject", OBJECT)
    assert one(before, "Instance", "c-0") == one(after, "Instance", "c-0")


def test_a_cluster_changes_only_its_own_backups_and_reads_no_others_password():
    def program():
        table = {"provider": "aws", "s3": {"bucket": "kept", "existing": True}, "aws": {"region": "us-east-1"}}
        storage = {"kept": ObjectBucket("kept", table).descriptor}
        GpuCluster("c", cluster(backup="kept").spec, network=NETWORK, storage=storage)

    made = register(program)
    statements = json.loads(one(made, "RolePolicy", "c-backup").inputs["policy"])["Statement"]
    own = one(made, "NodeConfig", "c-0").inputs["uuid"]

    def may(action, key):
        return any(matches(f"arn:aws:s3:::kept/{key}", s["Resource"]) and applies(s, action, {}) for s in statements)

    for action in ("s3:GetObject", "s3:PutObject", "s3:DeleteObject"):
        assert may(action, f"backups/{own}/password")
        assert may(action, "backups/other/restic/config") == (action == "s3:GetObject")
        assert not any(may(action, key) for key in ("backups/other/password", "backups/other/index.json", "jobs/a"))
    assert not root_on(made, "c-0").may("s3:GetObject", f"arn:aws:s3:::kept/backups/{own}/password")
