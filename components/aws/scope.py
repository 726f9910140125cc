"""What all of a component's AWS resources share."""

import json
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.kinds import RECOVERY
from tpi.components.base import Context
from tpi.components.placeholders import placeholders_in
from tpi.components.plugin.properties import Json
from tpi.components.resource import Resource, callers_provider
from tpi.providers.aws.backings import NFS_PORT
from tpi.providers.aws.leftovers import iam_path
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec

Statement = dict[str, Json]  # Of an IAM policy. It may hold Outputs.

# The provider also retries a lack of capacity, by default for most of an hour, while the other nodes bill.
MAX_RETRIES = 6
NFS = {"ip_protocol": "tcp", "from_port": NFS_PORT, "to_port": NFS_PORT}


def partition(region: str) -> str:
    """The second field of an ARN."""
    if region.startswith("us-gov"):
        return "aws-us-gov"
    return "aws-cn" if region.startswith("cn-") else "aws"


def region_of(spec: Spec) -> str:
    assert spec.aws
    return spec.aws.region


def _tags_of(spec: Spec) -> dict[str, str]:
    assert spec.aws
    return spec.aws.tags


def policy_text(statements: Sequence[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, sort_keys=True)


def policy(*statements: Statement) -> Output[str]:
    return Output.all(*statements).apply(policy_text)


def allow(actions: Sequence[str], resources: Sequence[pulumi.Input[str]], **more: object) -> Statement:
    return {"Effect": "Allow", "Action": list(actions), "Resource": list(resources), **more}


def trust(principal: pulumi.Inputs, **more: object) -> Statement:
    return {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal, **more}


class Scope:
    """The names in here are part of users' state. In AWS they get a random suffix, so no leftover's clashes."""

    def __init__(self, context: Context[ClusterSpec] | Context[StorageSpec] | Context[NetworkSpec]) -> None:
        self.name, self.identity, self.parent = context.name, context.identity, context.parent
        self.region = context.settings.get(region_of)
        self.after: list[pulumi.Resource] = [self.identity]  # What each resource depends on.
        self._tags = context.settings.get_secret(_tags_of)
        # The provider copies a resource's tags to other outputs, where one that is a secret has to stay so.
        has_output_tags = any(True for _ in placeholders_in(_tags_of(context.settings.layout)))
        self._secret_outputs = ["tagsAll", "rootBlockDevice"] if has_output_tags else None
        self._provider = callers_provider(self.parent, "aws") or aws.Provider(
            self.name,
            region=self.region,
            max_retries=MAX_RETRIES,
            allowed_account_ids=[self.identity["site"].apply(lambda site: site["account"])],
            opts=pulumi.ResourceOptions(parent=self.parent),
        )

    def options(self, *after: pulumi.Resource, **more: Json) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=self.parent,
            provider=self._provider,
            depends_on=[*self.after, *after],
            additional_secret_outputs=self._secret_outputs,
            **more,
        )

    def own_tags(self, part: str = "") -> dict[str, pulumi.Input[str]]:
        name = f"{self.name}-{part}" if part else self.name
        return {"Name": name, aws_api.UUID_TAG: self.identity["uuid"], aws_api.STACK_TAG: self.name}

    def tags(self, part: str = "", more: Mapping[str, str] = {}) -> Output[Json]:
        """The stack's tags and tpi's."""
        return self._tags.apply(lambda given: {**given, **self.own_tags(part), **more})

    def recovery(self, types: list[str], *used: pulumi.Resource) -> Resource:
        """What resources of these types depend on, so that the leftovers of a killed update are cleared."""
        inputs = {
            "stack": pulumi.get_stack(),
            "uuid": self.identity["uuid"],
            "site": self.identity["site"],
            "types": types,
        }
        return Resource(RECOVERY, self.name, inputs, parent=self.parent, depends_on=[*self.after, *used])

    def security_group(self, part: str, vpc: pulumi.Input[str], tags: Mapping[str, str] = {}) -> aws.ec2.SecurityGroup:
        """It allows nothing, in or out, until it is given rules."""
        return aws.ec2.SecurityGroup(
            f"tpi-{self.name}-{part}",  # A group's name may not start with sg-, and an id may.
            vpc_id=vpc,
            description=f"tpi {part}",
            tags=self.tags(part, tags),
            opts=self.options(),
        )

    def role(self, part: str, *trusted: Statement) -> aws.iam.Role:
        return aws.iam.Role(
            f"{self.name}-{part}",
            path=self.identity["uuid"].apply(iam_path),
            assume_role_policy=policy(*trusted),
            tags=self.tags(part),
            opts=self.options(),
        )

    def efs(self, part: str, protect: bool) -> aws.efs.FileSystem:
        return aws.efs.FileSystem(
            f"{self.name}-{part}",
            encrypted=True,
            throughput_mode="elastic",
            tags=self.tags(part),
            opts=self.options(protect=protect or None),
        )
