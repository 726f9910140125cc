"""The files of a backend that is a folder or a bucket on AWS. Reading them takes no engine, and shows their locks."""

import os
from pathlib import Path
from typing import Protocol
from urllib.parse import parse_qs, urlsplit

from tpi.errors import NotFound
from tpi.remote.aws_api import Api, unless_code
from tpi.workspace import backend
from tpi.workspace.folder import Workspace


class Store(Protocol):
    """Paths start at the backend's .pulumi."""

    def names(self, folder: str) -> list[str]:
        """Of the files and folders in it."""

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, content: bytes) -> None: ...

    def remove(self, path: str) -> None: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root / ".pulumi"

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._root / folder))
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes | None:
        try:
            return (self._root / path).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: str, content: bytes) -> None:
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        (self._root / path).write_bytes(content)

    def remove(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)


class Bucket:
    def __init__(self, url: str, region: str) -> None:
        parts = urlsplit(url)
        self._url, self._bucket = url, parts.netloc
        self._s3 = Api({"region": region}, "s3", any_account=True)  # AWS_ENDPOINT_URL may name a server with no STS.
        self._root = f"{parts.path.rstrip('/')}/.pulumi/".lstrip("/")

    def names(self, folder: str) -> list[str]:
        prefix, both = f"{self._root}{folder}/", "[Contents[].Key, CommonPrefixes[].Prefix][]"
        with unless_code("NoSuchBucket"):
            keys = self._s3.all("list_objects_v2", both, Bucket=self._bucket, Prefix=prefix, Delimiter="/")
            return sorted(key.removeprefix(prefix).rstrip("/") for key in keys if key)
        raise NotFound(
            f"There is no bucket '{self._bucket}', where the state should be. If it is lost, "
            f"`tpi init --backend '{self._url}'` makes it again, and `tpi state adopt` takes back what is up."
        )

    def read(self, path: str) -> bytes | None:
        with unless_code("NoSuchKey"):
            return bytes(self._s3("get_object", Bucket=self._bucket, Key=self._root + path)["Body"].read())
        return None

    def write(self, path: str, content: bytes) -> None:
        self._s3("put_object", Bucket=self._bucket, Key=self._root + path, Body=content)

    def remove(self, path: str) -> None:
        self._s3("delete_object", Bucket=self._bucket, Key=self._root + path)


def of(workspace: Workspace, url: str) -> Store | None:
    """None for a backend that only the engine can open."""
    if folder := backend.folder_of(workspace, url):
        return Folder(folder)
    options = parse_qs(urlsplit(url).query)
    if url.startswith("s3://") and "region" in options and options.keys() <= {"region", "use_path_style"}:
        return Bucket(url, options["region"][0])
    return None
