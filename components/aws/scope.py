"""What all of a component's AWS resources share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from tpi.components.aws.resources import RECOVERY
from tpi.components.resource import Resource
from tpi.providers.aws.backings import NFS_PORT
from tpi.providers.aws.leftovers import iam_path
from tpi.remote import aws_api

# The provider also retries a lack of capacity, by default for most of an hour, while the other nodes bill.
MAX_RETRIES = 6
NFS = {"ip_protocol": "tcp", "from_port": NFS_PORT, "to_port": NFS_PORT}


def partition(region: str) -> str:
    return "aws-us-gov" if region.startswith("us-gov") else "aws-cn" if region.startswith("cn-") else "aws"


def policy_text(statements: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, sort_keys=True)


def policy(*statements: Mapping[str, Any]) -> pulumi.Output[str]:
    return pulumi.Output.all(*statements).apply(policy_text)


def allow(actions: Sequence[str], resources: Sequence[pulumi.Input[str]], **more: Any) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": list(actions), "Resource": list(resources), **more}


def trust(principal: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal, **more}


class Scope:
    """The names in here are part of users' state. In AWS they get a random suffix, so no leftover's clashes."""

    def __init__(
        self, name: str, identity: Resource, region: str, tags: Mapping[str, str], parent: pulumi.Resource
    ) -> None:
        self.name, self.identity, self.region, self.parent, self._tags = name, identity, region, parent, tags
        self.after: list[pulumi.Resource] = [identity]
        self._provider = aws.Provider(
            name,
            region=region,
            max_retries=MAX_RETRIES,
            allowed_account_ids=[identity["site"].apply(lambda site: site["account"])],
            opts=pulumi.ResourceOptions(parent=parent),
        )

    def options(self, *after: pulumi.Resource, **more: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=self.parent, provider=self._provider, depends_on=[*self.after, *after], **more
        )

    def own_tags(self, part: str = "") -> dict[str, pulumi.Input[str]]:
        name = f"{self.name}-{part}" if part else self.name
        return {"Name": name, aws_api.UUID_TAG: self.identity["uuid"], aws_api.STACK_TAG: self.name}

    def tags(self, part: str = "") -> dict[str, pulumi.Input[str]]:
        return {**self._tags, **self.own_tags(part)}

    def recovery(self, types: list[str], *used: pulumi.Resource) -> Resource:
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
            tags={**self.tags(part), **tags},
            opts=self.options(),
        )

    def role(self, part: str, *trusted: Mapping[str, Any]) -> aws.iam.Role:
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
            opts=self.options(protect=protect),
        )
