"""The text of a bucket's settings for boto3, the AWS CLI and rclone."""

from collections.abc import Mapping

from tpi.formats.buckets import BucketSettings


def _section(title: str, values: Mapping[str, str | None]) -> str:
    return f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in values.items() if value) + "\n"


def aws_profile(bucket: BucketSettings, name: str) -> str:
    """A section of an AWS config file."""
    values = {
        "region": bucket["region"],
        "endpoint_url": bucket.get("endpoint"),
        "aws_access_key_id": bucket.get("access_key_id"),
        "aws_secret_access_key": bucket.get("secret_access_key"),
        "credential_process": bucket.get("process"),
    }
    if bucket.get("endpoint"):  # Other servers than Amazon's often lack its newer checksums.
        values |= dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required")
    return _section(name if name == "default" else f"profile {name}", values)


def rclone_remote(bucket: BucketSettings) -> str:
    """A section of an rclone.conf, which is named after the storage."""
    values = {
        "type": "s3",
        "provider": "Other" if bucket.get("endpoint") else "AWS",
        "env_auth": "true" if bucket.get("role") or bucket.get("profiles") else "false",
        "shared_credentials_file": bucket.get("profiles"),
        "profile": bucket["id"] if bucket.get("profiles") else None,
        "no_check_bucket": "true",
        "endpoint": bucket.get("endpoint"),
        "region": bucket.get("region"),
        "access_key_id": bucket.get("access_key_id"),
        "secret_access_key": bucket.get("secret_access_key"),
    }
    return _section(bucket["id"], values)
