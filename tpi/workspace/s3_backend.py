"""Keeping Pulumi's state in an S3 bucket on AWS: making the bucket, finding it again, and reading its files."""

import logging
import re
from urllib.parse import parse_qs, urlsplit

from tpi.errors import NotFound, TpiError
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, ignoring_codes
from tpi.text import Say

log = logging.getLogger(__name__)

VERSION_DAYS = 90
_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


class Bucket:
    """A `backend_files.Store`."""

    def __init__(self, url: str, region: str) -> None:
        parts = urlsplit(url)
        self._url, self._bucket = url, parts.netloc
        self._s3 = Api({"region": region}, "s3", any_account=True)  # AWS_ENDPOINT_URL may name a server with no STS.
        self._root = f"{parts.path.rstrip('/')}/.pulumi/".lstrip("/")

    def names(self, folder: str) -> list[str]:
        prefix, both = f"{self._root}{folder}/", "[Contents[].Key, CommonPrefixes[].Prefix][]"
        with ignoring_codes("NoSuchBucket"):
            keys = self._s3.all("list_objects_v2", both, Bucket=self._bucket, Prefix=prefix, Delimiter="/")
            return sorted(key.removeprefix(prefix).rstrip("/") for key in keys if key)
        raise NotFound(
            f"There is no bucket '{self._bucket}', where the state should be. If it is lost, "
            f"`tpi init --backend '{self._url}'` makes it again, and `tpi state adopt` takes back what is up."
        )

    def read(self, path: str) -> bytes | None:
        with ignoring_codes("NoSuchKey"):
            return bytes(self._s3("get_object", Bucket=self._bucket, Key=self._root + path)["Body"].read())
        return None

    def write(self, path: str, content: bytes) -> None:
        self._s3("put_object", Bucket=self._bucket, Key=self._root + path, Body=content)

    def remove(self, path: str) -> None:
        self._s3("delete_object", Bucket=self._bucket, Key=self._root + path)


def open_bucket(url: str) -> Bucket | None:
    """None for another kind of backend, or for a URL with options that only the engine understands."""
    options = parse_qs(urlsplit(url).query)
    if url.startswith("s3://") and "region" in options and options.keys() <= {"region", "use_path_style"}:
        return Bucket(url, options["region"][0])
    return None


def is_on_aws(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "s3" and "endpoint" not in parse_qs(parts.query)


def default_url(region: str, key: str) -> str:
    """The bucket that tpi names for a workspace. `key` tells that from the account's other workspaces."""
    return f"s3://tpi-state-{aws_api.account(region)}-{key}"


def url_from_tag(tag: str) -> str | None:
    """The backend that a resource's tag names, if that is a bucket which exists.

    Anyone in the account can write a tag, so no other kind of URL is followed.
    """
    if not (match := re.fullmatch(r"s3://([\w.-]+)(/[\w./-]*)?", tag)):
        return None
    try:
        region = aws_api.bucket_region(match[1], aws_api.usual_region())
    except TpiError as error:
        log.info("Cannot look for state in %s: %s", tag, error)
        return None
    return region and f"{tag}?region={region}"


def prepare(url: str, region: str | None, say: Say) -> str:
    """Make the bucket if it is missing. Gives the URL with the bucket's region in it."""
    parts = urlsplit(url)
    query = parse_qs(parts.query)
    if "region" in query:
        _ensure_bucket(parts.netloc, query["region"][0], say)
        return url
    region = _ensure_bucket(parts.netloc, region or aws_api.usual_region(), say)
    return f"{url}{'&' if query else '?'}region={region}"


def _ensure_bucket(bucket: str, region: str, say: Say) -> str:
    """Gives its region. One that exists is left as it is, unless tpi named it, and may have been cut off making it."""
    found = aws_api.bucket_region(bucket, region)
    s3, account = Api({"region": found or region}, "s3"), aws_api.account(region)
    is_own = bucket.startswith(f"tpi-state-{account}-")
    target = {"Bucket": bucket} | ({"ExpectedBucketOwner": account} if is_own else {})
    if found and s3("get_bucket_versioning", **target).get("Status") == "Enabled":
        return found
    if found and not is_own:
        say(f"{bucket} keeps no versions, so state that is overwritten there cannot be brought back.")
        return found
    if not found:
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3("create_bucket", Bucket=bucket, **where)
    expiry = {"NoncurrentDays": VERSION_DAYS, "NewerNoncurrentVersions": 100}  # Each step of an update writes one.
    rule = {"ID": "tpi", "Status": "Enabled", "Filter": {"Prefix": ""}, "NoncurrentVersionExpiration": expiry}
    s3("put_public_access_block", **target, PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True))
    s3("put_bucket_lifecycle_configuration", **target, LifecycleConfiguration={"Rules": [rule]})
    s3("put_bucket_versioning", **target, VersioningConfiguration={"Status": "Enabled"})
    say(f"Made the bucket {bucket} in {found or region}: private, encrypted and versioned.")
    return found or region
