"""Calling AWS with the operator's own credentials, and only ever in the account that a stack is in."""

import base64
import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from tpi.errors import NoCredentials, TpiError
from tpi.formats.providers import Site
from tpi.remote import aws_errors
from tpi.remote.aws_sdk import Client, Found, Json, botocore, search

if TYPE_CHECKING:
    from botocore.session import Session

UUID_TAG, STACK_TAG, NODE_TAG = "tpi:uuid", "tpi:stack", "tpi:node"
ALIVE = ["pending", "running", "stopping", "stopped"]
STATE_TAG = "tpi:state"

_lock = threading.Lock()  # botocore's clients are safe to share between threads, but not to make in several.


class AwsError(TpiError):
    """AWS refused a request."""

    code = ""  # AWS's, such as NoSuchBucket.


@cache
def _session() -> "Session":
    session: Session = botocore().session.Session()
    return session


@cache
def _client(service: str, region: str) -> Client:
    config = botocore().config.Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 4})
    with _lock:
        return _session().create_client(service, region_name=region, config=config)


@contextlib.contextmanager
def _explained(service: str) -> Iterator[None]:
    """Raise botocore's errors as tpi's."""
    exceptions = botocore().exceptions
    lacking = (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
        exceptions.CredentialRetrievalError,
    )
    try:
        yield
    except exceptions.ClientError as error:
        code, message = (str(error.response.get("Error", {}).get(key, "")) for key in ("Code", "Message"))
        if code in aws_errors.BAD_CREDENTIALS:
            raise NoCredentials(aws_errors.explain(code)) from None
        failure = AwsError(
            aws_errors.explain(f"{code}: {message}") or f"{service}:{error.operation_name}: {message} ({code})"
        )
        failure.code = code
        raise failure from None
    except lacking as error:
        raise NoCredentials(f"There are no AWS credentials to use ({error}). {aws_errors.SIGN_IN}") from None
    except exceptions.BotoCoreError as error:
        raise TpiError(f"Cannot reach AWS: {error}") from None


@cache
def account(region: str) -> str:
    """The id of the account that this person's credentials are for."""
    with _explained("sts"):
        return str(_client("sts", region).get_caller_identity()["Account"])


class Api:
    """One of AWS's services, in a site's `region`, and in its `account` if it has one yet."""

    def __init__(self, site: Site, service: str = "ec2", *, any_account: bool = False) -> None:
        self._site, self._service, self._any_account = site, service, any_account

    @property
    def client(self) -> Client:
        """Raises in another account, where everything would seem to be gone, and be forgotten while it bills."""
        if self._any_account:
            return _client(self._service, self._site["region"])
        current = account(self._site["region"])
        if self._site.get("account", current) != current:
            raise NoCredentials(
                f"This is in AWS account {self._site['account']}, and your credentials are for {current}. "
                "Set AWS_PROFILE."
            )
        return _client(self._service, self._site["region"])

    def __call__(self, operation: str, **request: object) -> Json:
        with _explained(self._service):
            return dict(getattr(self.client, operation)(**request))

    def all(self, operation: str, path: str, **request: object) -> list[Found]:
        """What the JMESPath `path` finds on every page."""
        with _explained(self._service):
            client = self.client
            paged = client.can_paginate(operation)
            pages = client.get_paginator(operation).paginate(**request) if paged else [self(operation, **request)]
            return [item for page in pages for item in search(path, page) or ()]

    def wait(self, waiter: str, **request: object) -> None:
        """Run one of botocore's waiters, for up to half an hour: the largest machines take many minutes to stop."""
        with _explained(self._service):
            self.client.get_waiter(waiter).wait(**request, WaiterConfig={"Delay": 3, "MaxAttempts": 600})


@contextlib.contextmanager
def ignoring_codes(*parts: str) -> Iterator[None]:
    """Pass over an error whose code has one of these in it."""
    try:
        yield
    except AwsError as error:
        if not any(part in error.code for part in parts):
            raise


def filters(values: dict[str, str | list[str]]) -> list[Json]:
    return [{"Name": name, "Values": [v] if isinstance(v, str) else v} for name, v in values.items()]


def tagged(uuid: str) -> list[Json]:
    """The filters for what belongs to a stack."""
    return filters({f"tag:{UUID_TAG}": uuid})


def tag(resource: Json, key: str) -> str | None:
    return next((each["Value"] for each in resource.get("Tags") or () if each["Key"] == key), None)


def instances(site: Site, uuid: str | None) -> list[Json]:
    """The instances of a cluster, or of all clusters, that have not been terminated."""
    wanted = tagged(uuid) if uuid else filters({"tag-key": UUID_TAG})
    wanted += filters({"instance-state-name": ALIVE})
    return Api(site).all("describe_instances", "Reservations[].Instances[]", Filters=wanted)


def user_data(site: Site, instance: str) -> str:
    found = Api(site)("describe_instance_attribute", InstanceId=instance, Attribute="userData")
    return base64.b64decode(found["UserData"].get("Value", "")).decode(errors="replace")


def usual_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def bucket_region(bucket: str, region: str) -> str | None:
    """A bucket's region, or None if there is no such bucket. `region` is where to ask."""
    with ignoring_codes("NoSuchBucket"):
        found = Api({"region": region}, "s3")("get_bucket_location", Bucket=bucket).get("LocationConstraint")
        return "eu-west-1" if found == "EU" else str(found or "us-east-1")
    return None
