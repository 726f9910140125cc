"""The resources of a bucket on AWS, and of its replicas."""

from __future__ import annotations  # Or each annotation would load a part of pulumi_aws for every stack.

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import Scope, Statement, allow, policy, trust
from tpi.components.aws.volumes import table_of
from tpi.components.base import Declared, StorageContext
from tpi.components.plugin.properties import Json
from tpi.components.settings import Settings
from tpi.spec.storage import StorageSpec


def declare(context: StorageContext) -> Declared:
    """A private, encrypted and versioned bucket, and one like it for each region of `replicate_to`."""
    scope, settings = Scope(context), context.settings
    scope.after = [scope.recovery(["aws:s3/bucket:Bucket"])]
    name = scope.identity["site"].apply(lambda site: site["bucket"])
    bucket, ready = _bucket(scope, settings, name, None)
    replicas = {}
    for region in table_of(settings.layout).replicate_to:
        replicas[region], parts = _bucket(scope, settings, Output.concat(name, "-", region), region)
        ready += parts
    return Declared([*ready, _replication(scope, bucket, replicas, ready)] if replicas else ready)


def _bucket(
    scope: Scope, settings: Settings[StorageSpec], name: Output[str], replica_in: str | None
) -> tuple[aws.s3.Bucket, list[pulumi.Resource]]:
    """The bucket, and what must exist before it can be used."""
    label = f"{scope.name}-{replica_in}" if replica_in else scope.name
    region, is_protected = replica_in or scope.region, settings.layout.deletion_protection
    options = scope.options(protect=is_protected or None)
    bucket = aws.s3.Bucket(
        label, bucket=name, region=region, force_destroy=bool(replica_in), tags=scope.tags(), opts=options
    )
    of: pulumi.Inputs = {"bucket": bucket.bucket, "region": region}

    blocked: pulumi.Inputs = dict.fromkeys(
        ("block_public_acls", "block_public_policy", "ignore_public_acls", "restrict_public_buckets"), True
    )
    private = aws.s3.BucketPublicAccessBlock(label, **of, **blocked, opts=scope.options())
    # One after the other, because S3 refuses two changes to a bucket at once.
    encrypted = aws.s3.BucketServerSideEncryptionConfiguration(
        label,
        **of,
        rules=[{"apply_server_side_encryption_by_default": {"sse_algorithm": "AES256"}}],
        opts=scope.options(private),
    )
    versioned = aws.s3.BucketVersioning(
        label, **of, versioning_configuration={"status": "Enabled"}, opts=scope.options(encrypted)
    )
    rule: Json = {
        "id": "tpi",
        "status": "Enabled",
        "filter": {"prefix": ""},
        "noncurrent_version_expiration": {"noncurrent_days": settings.get(lambda spec: table_of(spec).version_days)},
        "abort_incomplete_multipart_upload": {"days_after_initiation": 7},
    }
    tidied = aws.s3.BucketLifecycleConfiguration(label, **of, rules=[rule], opts=scope.options(versioned))

    deny: Statement = {"Effect": "Deny", "Principal": "*", "Resource": [bucket.arn, Output.concat(bucket.arn, "/*")]}
    statements = [deny | {"Action": "s3:*", "Condition": {"Bool": {"aws:SecureTransport": "false"}}}]
    if is_protected:
        statements.append(deny | {"Action": ["s3:DeleteBucket", "s3:DeleteObjectVersion"]})
    return bucket, [aws.s3.BucketPolicy(label, **of, policy=policy(*statements), opts=scope.options(tidied))]


def _replication(
    scope: Scope, bucket: aws.s3.Bucket, replicas: dict[str, aws.s3.Bucket], after: list[pulumi.Resource]
) -> pulumi.Resource:
    role = scope.role("replication", trust({"Service": "s3.amazonaws.com"}))
    read = ["s3:GetObjectVersionForReplication", "s3:GetObjectVersionAcl", "s3:GetObjectVersionTagging"]
    rights = policy(
        allow(["s3:GetReplicationConfiguration", "s3:ListBucket"], [bucket.arn]),
        allow(read, [Output.concat(bucket.arn, "/*")]),
        allow(
            ["s3:ReplicateObject", "s3:ReplicateDelete", "s3:ReplicateTags"],
            [Output.concat(each.arn, "/*") for each in replicas.values()],
        ),
    )
    granted = aws.iam.RolePolicy(
        f"{scope.name}-replication", role=role.name, name="replication", policy=rights, opts=scope.options()
    )
    rules: list[Json] = [
        {
            "id": region,
            "priority": priority,
            "status": "Enabled",
            "filter": {"prefix": ""},
            "delete_marker_replication": {"status": "Enabled"},
            "destination": {"bucket": replica.arn},
        }
        for priority, (region, replica) in enumerate(replicas.items(), 1)
    ]
    return aws.s3.BucketReplicationConfig(
        scope.name, bucket=bucket.bucket, role=role.arn, rules=rules, opts=scope.options(granted, *after)
    )
