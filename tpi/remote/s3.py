"""Talking to an S3 server, with the keys that are given and no others."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tpi.errors import TpiError, Unreachable
from tpi.formats.buckets import BucketSettings, Key
from tpi.remote.aws_sdk import Json, botocore

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def profile_keys(profile: str) -> Key | None:
    """The lasting keys that are written in an AWS profile. Roles and sign-ins give keys that would expire."""
    values = botocore().session.Session().full_config["profiles"].get(profile, {})
    key = Key(access_key_id=values.get("aws_access_key_id"), secret_access_key=values.get("aws_secret_access_key"))
    return key if all(key.values()) and not values.get("aws_session_token") else None


class Connection:
    """One bucket, and a client for its server."""

    def __init__(self, settings: BucketSettings, client: "S3Client | None" = None) -> None:
        """Without a `client`, one is made with the key in `settings`."""
        self.settings, self.bucket = settings, settings["bucket"]
        self.client = client or self._with_keys(settings)

    @staticmethod
    def _with_keys(settings: BucketSettings) -> "S3Client":
        session = botocore().session.Session({"profile": (None, None, None, None)})
        for file in ("config_file", "credentials_file"):
            session.set_config_variable(file, os.devnull)
        options = {
            "signature_version": "s3v4" if settings.get("access_key_id") else botocore().UNSIGNED,
            "ignore_configured_endpoint_urls": True,
            "defaults_mode": "legacy",  # Another mode would ask EC2's metadata service where we are.
            "connect_timeout": 10,
            "retries": {"mode": "standard", "max_attempts": 3},
            **dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required"),
        }
        client: S3Client = session.create_client(
            "s3",
            region_name=settings["region"],
            endpoint_url=settings.get("endpoint"),
            aws_access_key_id=settings.get("access_key_id"),
            aws_secret_access_key=settings.get("secret_access_key"),
            config=botocore().config.Config(**options),
        )
        return client

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Raise botocore's errors as tpi's."""
        exceptions = botocore().exceptions
        place = f"Bucket '{self.bucket}' at {self.settings.get('endpoint') or 'AWS'}"
        try:
            yield
        except exceptions.ClientError as error:
            detail = error.response.get("Error", {})
            hint = " Check its keys and region." if error.response["ResponseMetadata"]["HTTPStatusCode"] < 404 else ""
            raise TpiError(f"{place}: {detail.get('Message', '').rstrip('.')} ({detail.get('Code')}).{hint}") from None
        except exceptions.BotoCoreError as error:
            raise Unreachable(f"{place}: {error}") from None

    def exists(self) -> bool:
        with self.explained():
            try:
                self.client.list_objects_v2(Bucket=self.bucket, MaxKeys=1)
            except self.client.exceptions.NoSuchBucket:
                return False
        return True

    def is_empty(self) -> bool:
        with self.explained():
            return not self.client.list_objects_v2(Bucket=self.bucket, MaxKeys=1).get("Contents")

    def create(self) -> None:
        region = self.settings["region"]
        where: Json = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with self.explained():
            self.client.create_bucket(Bucket=self.bucket, **where)

    def delete(self) -> None:
        """Delete the bucket, with its objects and unfinished uploads."""
        client, bucket = self.client, self.bucket
        with self.explained():
            for uploads in client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket):
                for upload in uploads.get("Uploads", []):
                    client.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
                if found := page.get("Contents"):
                    client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": each["Key"]} for each in found]})
            client.delete_bucket(Bucket=bucket)
