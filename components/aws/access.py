"""Who may reach a cluster's nodes, and what the nodes may do in AWS."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import NFS, Scope, allow, partition, policy, policy_text, trust
from tpi.formats import storage_descriptor
from tpi.node.providers.aws.ec2 import WORDS_TAG
from tpi.node.providers.aws.metadata import SESSION_PREFIX
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws.backings import NODES, ROLE_TAG
from tpi.providers.aws.leftovers import iam_path
from tpi.remote import aws_api

_LOOK = [
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeInstances",
    "ec2:DescribeSpotInstanceRequests",
    "ec2:DescribeSpotPriceHistory",
]
_LIST = ["s3:ListBucket", "s3:GetBucketLocation", "s3:ListBucketMultipartUploads"]
_READ = ["s3:GetObject", "s3:GetObjectVersion"]
# Not DeleteObjectVersion: what a job deletes or overwrites can be brought back.
_WRITE = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
_ANY_INSTANCE = "*:i-*"  # A session's `aws:userid` is its role's id and its name, in which there can be no colon.


class Groups(NamedTuple):
    nodes: aws.ec2.SecurityGroup
    login: aws.ec2.SecurityGroup
    state: aws.ec2.SecurityGroup
    rules: list[pulumi.Resource]


def security_groups(scope: Scope, vpc: pulumi.Input[str], ssh_from: list[str]) -> Groups:
    nodes = scope.security_group("nodes", vpc, {ROLE_TAG: NODES})
    login, state = (scope.security_group(part, vpc) for part in ("login", "state"))

    def rule(kind: Any, name: str, group: aws.ec2.SecurityGroup, **values: Any) -> pulumi.Resource:
        made: pulumi.Resource = kind(f"{scope.name}-{name}", security_group_id=group.id, **values, opts=scope.options())
        return made

    inward, outward = aws.vpc.SecurityGroupIngressRule, aws.vpc.SecurityGroupEgressRule
    rules = [
        # EFA's packets are not IP, so only rules that name the group itself let them through, both ways.
        rule(inward, "peers", nodes, ip_protocol="-1", referenced_security_group_id=nodes.id),
        rule(outward, "peers", nodes, ip_protocol="-1", referenced_security_group_id=nodes.id),
        rule(outward, "world", nodes, ip_protocol="-1", cidr_ipv4="0.0.0.0/0"),
        rule(inward, "state", state, **NFS, referenced_security_group_id=nodes.id),
        *(
            rule(inward, f"ssh-{cidr}", login, ip_protocol="tcp", from_port=22, to_port=22, cidr_ipv4=cidr)
            for cidr in dict.fromkeys(ssh_from)
        ),
    ]
    return Groups(nodes, login, state, rules)


def bucket_statements(region: str, mounts: Mapping[str, dict[str, Any]]) -> list[dict[str, Any]]:
    statements = [allow(["sts:GetCallerIdentity"], ["*"])]  # Anyone may; but a policy cannot be empty.
    for mount in (mount for mount in mounts.values() if mount["backing"] == storage_descriptor.AWS_BUCKET):
        bucket = f"arn:{partition(region)}:s3:::{mount['site']['bucket']}"
        statements += [allow(_LIST, [bucket]), allow(_READ + _WRITE * (not mount["read_only"]), [f"{bucket}/*"])]
    return statements


class NodeRole(NamedTuple):
    role: aws.iam.Role
    profile: aws.iam.InstanceProfile
    buckets: aws.iam.RolePolicy


def node_role(scope: Scope, mounts: Mapping[str, Any], users: Sequence[str]) -> NodeRole:
    """Root has the instance's session of it, and from that makes one for each user: see `node.metadata`.

    Users get no role of their own, so whatever a bucket's or a KMS key's policy grants this one holds for them too.
    """
    iam = scope.identity["site"].apply(lambda site: f"arn:{partition(scope.region)}:iam::{site['account']}:")
    # A new role cannot name itself. But it is the only one under the cluster's path that instances have.
    by_an_instance = {
        "ArnLike": {"aws:PrincipalArn": Output.concat(iam, "role", scope.identity["uuid"].apply(iam_path), "*")},
        "StringLike": {"aws:userid": _ANY_INSTANCE, "sts:RoleSessionName": f"{SESSION_PREFIX}*"},
    }
    itself = trust({"AWS": Output.concat(iam, "root")}, Condition=by_an_instance)
    role = scope.role("node", trust({"Service": "ec2.amazonaws.com"}), itself)

    sessions = [_ANY_INSTANCE, *(f"*:{SESSION_PREFIX}{user}" for user in users)]
    unlisted = {"StringNotLike": {"aws:userid": sessions}}
    leavers = {"Effect": "Deny", "Action": ["*"], "Resource": ["*"], "Condition": unlisted}
    statements = Output.all(dict(mounts), role.arn).apply(
        lambda known: policy_text(
            [*bucket_statements(scope.region, known[0]), allow(["sts:AssumeRole"], [known[1]]), leavers]
        )
    )
    buckets = aws.iam.RolePolicy(
        f"{scope.name}-buckets", role=role.name, name="buckets", policy=statements, opts=scope.options()
    )
    profile = aws.iam.InstanceProfile(
        f"{scope.name}-node", role=role.name, path=role.path, tags=scope.tags("node"), opts=scope.options()
    )
    return NodeRole(role, profile, buckets)


def controller_role(
    scope: Scope,
    node: aws.iam.Role,
    login: aws.ec2.Instance,
    archive: Output[dict[str, Any]] | None,
    backup: Output[dict[str, Any]] | None,
    token: Output[str],
) -> aws.iam.Role:
    """Only the login node's own session can take it. The token is no secret from those who can read IAM, and only
    hinders someone who has copied that session's keys as root."""
    only_root = {
        "StringLike": {"aws:userid": Output.concat("*:", login.id)},
        "StringEquals": {"sts:ExternalId": token},
    }
    controller = scope.role("controller", trust({"AWS": node.arn}, Condition=only_root))
    ours = {"StringEquals": {f"aws:ResourceTag/{aws_api.UUID_TAG}": scope.identity["uuid"]}}
    instances = [f"arn:{partition(scope.region)}:ec2:{scope.region}:*:instance/*"]
    own_tags = {"ForAllValues:StringEquals": {"aws:TagKeys": [WORDS_TAG, RELEASED_TAG]}}
    power = policy(
        allow(["ec2:StartInstances", "ec2:StopInstances"], instances, Condition=ours),
        allow(["ec2:CreateTags"], instances, Condition=ours | own_tags),
        allow(_LOOK, ["*"], Condition={"StringEquals": {"ec2:Region": scope.region}}),
        allow(["cloudwatch:GetMetricStatistics"], ["*"]),  # For the size of buckets.
        *_spot_statements(scope, instances, ours),
    )
    aws.iam.RolePolicy(f"{scope.name}-power", role=controller.name, name="power", policy=power, opts=scope.options())
    if archive is not None:
        own = Output.all(archive, scope.identity["uuid"]).apply(
            lambda known: policy_text(_archive_statements(scope.region, *known))
        )
        aws.iam.RolePolicy(
            f"{scope.name}-archive", role=controller.name, name="archive", policy=own, opts=scope.options()
        )
    if backup is not None:
        own = Output.all(backup, scope.identity["uuid"]).apply(
            lambda known: policy_text(_backup_statements(scope.region, *known))
        )
        aws.iam.RolePolicy(
            f"{scope.name}-backup", role=controller.name, name="backup", policy=own, opts=scope.options()
        )
    return controller


def _spot_statements(scope: Scope, instances: list[str], ours: dict[str, Any]) -> list[dict[str, Any]]:
    """To give up spot workers that EC2 would start again. One that EC2 has launched by itself has no tags."""
    arn = f"arn:{partition(scope.region)}"
    profiles = scope.identity["uuid"].apply(lambda uuid: f"{arn}:iam::*:instance-profile{iam_path(uuid)}*")
    spot = {"ArnLike": {"ec2:InstanceProfile": profiles}, "StringEquals": {"ec2:InstanceMarketType": "spot"}}
    requests = [f"{arn}:ec2:{scope.region}:*:spot-instances-request/*"]
    return [
        allow(["ec2:CancelSpotInstanceRequests"], requests, Condition=ours),
        allow(["ec2:TerminateInstances"], instances, Condition=spot),
    ]


def _archive_statements(region: str, archive: dict[str, Any], uuid: str) -> list[dict[str, Any]]:
    """Clusters share an archive, and each reaches only its own objects."""
    statements = bucket_statements(region, {"archive": archive})
    for statement in statements[2:]:
        bucket = statement["Resource"][0].removesuffix("/*")
        statement["Resource"] = [
            f"{bucket}/{key}" for key in (f"jobs/{uuid}/*", f"homes/{uuid}/*", f"clusters/{uuid}.json")
        ]
    return statements


def _backup_statements(region: str, backup: dict[str, Any], uuid: str) -> list[dict[str, Any]]:
    """Another cluster's repository can be read, for a restore, but not its password, which an operator hands over."""
    if backup["backing"] != storage_descriptor.AWS_BUCKET:
        return bucket_statements(region, {})
    bucket = f"arn:{partition(region)}:s3:::{backup['site']['bucket']}"
    return [
        allow(_LIST, [bucket]),
        allow(_READ + _WRITE, [f"{bucket}/backups/{uuid}/*"]),
        allow(["s3:GetObject"], [f"{bucket}/backups/*/restic/*"]),
    ]
