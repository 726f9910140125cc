"""A bucket, over S3. A large file goes in parts, and parts that arrived before an interruption are kept."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from tpi.errors import TpiError
from tpi.files import CHUNK, hash_file
from tpi.formats.volume_verbs import StorageEntry
from tpi.node.rpc.volume_files import version
from tpi.remote.s3 import Connection
from tpi.storage.store import Advance, Changed

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef, ObjectTypeDef

PART = 8 << 20
MOST_PARTS = 10_000
PARALLEL = 4


class _Upload(TypedDict):
    """The arguments that name a multipart upload."""

    Bucket: str
    Key: str
    UploadId: str


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def _parts(size: int) -> range:
    """The offsets of a file's parts. The range's step is their size."""
    return range(0, max(size, 1), max(PART, -(-size // MOST_PARTS)))


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _etag(path: Path, size: int) -> str:
    """The ETag that most servers give this file when tpi uploads it."""
    parts = _parts(size)
    sums = [_md5(_read(path, offset, parts.step)) for offset in parts]
    return sums[0].hex() if len(sums) == 1 else f"{_md5(b''.join(sums)).hex()}-{len(sums)}"


def _file_entry(found: "ObjectTypeDef") -> StorageEntry:
    return {
        "path": found["Key"],
        "kind": "file",
        "size": found["Size"],
        "executable": False,
        "version": found["ETag"].strip('"'),
        "modified": found["LastModified"].timestamp(),
    }


def _folder_entry(key: str) -> StorageEntry:
    return {"path": key.rstrip("/"), "kind": "folder", "size": 0, "modified": None}


class BucketStore:
    """A `tpi.storage.store.Store`. A folder is a prefix of keys, or an object whose key ends with a slash."""

    keeps_links = False

    def __init__(self, connection: Connection) -> None:
        self._client, self._bucket, self._explained = connection.client, connection.bucket, connection.explained

    def entries(self, path: str, recursive: bool) -> list[StorageEntry]:
        prefix = f"{path}/" if path else ""
        inside, is_folder = [], not path
        with self._explained():
            listing = self._client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="" if recursive else "/"):
                inside += [_folder_entry(each["Prefix"]) for each in page.get("CommonPrefixes", [])]
                for each in page.get("Contents", []):
                    if each["Key"] == prefix:
                        is_folder = True
                    elif each["Key"].endswith("/"):
                        inside.append(_folder_entry(each["Key"]))
                    else:
                        inside.append(_file_entry(each))
            if inside or is_folder:
                return [_folder_entry(path), *sorted(inside, key=lambda entry: entry["path"])]
            first = self._client.list_objects_v2(Bucket=self._bucket, Prefix=path, MaxKeys=1).get("Contents", [])
        return [_file_entry(each) for each in first if each["Key"] == path]

    def same(self, pairs: list[tuple[Path, StorageEntry]]) -> list[bool]:
        def is_same(pair: tuple[Path, StorageEntry]) -> bool:
            path, entry = pair
            if _etag(path, entry["size"]) == entry["version"]:
                return True
            digest = hashlib.sha256()  # Another tool's parts, or encryption, give another ETag.
            for data in self.get([(entry, 0)]):
                digest.update(data)
            return digest.hexdigest() == hash_file(path)[1]

        with ThreadPoolExecutor(PARALLEL) as pool:
            return list(pool.map(is_same, pairs))

    def put(self, pairs: list[tuple[Path, StorageEntry]], force: bool, advance: Advance) -> None:
        files = [(path, entry) for path, entry in pairs if entry["kind"] == "file"]

        def put_whole(pair: tuple[Path, StorageEntry]) -> None:
            path, entry = pair
            data = path.read_bytes()
            _require_unchanged(path, entry)
            self._client.put_object(Bucket=self._bucket, Key=entry["path"], Body=data)
            advance(len(data))

        pool = ThreadPoolExecutor(PARALLEL)
        try:
            with self._explained():
                list(pool.map(put_whole, (pair for pair in files if pair[1]["size"] <= PART)))
                for path, entry in (pair for pair in files if pair[1]["size"] > PART):
                    self._put_in_parts(path, entry, pool, advance)
        finally:
            pool.shutdown(cancel_futures=True)

    def _put_in_parts(self, path: Path, entry: StorageEntry, pool: ThreadPoolExecutor, advance: Advance) -> None:
        client = self._client
        upload, arrived = self._resume_or_begin(entry["path"])
        parts = _parts(entry["size"])

        def send(number: int) -> "CompletedPartTypeDef":
            data, etag = _read(path, parts[number - 1], parts.step), arrived.get(number, "")
            if etag.strip('"') != _md5(data).hex():
                etag = client.upload_part(**upload, PartNumber=number, Body=data)["ETag"]
            advance(len(data))
            return {"PartNumber": number, "ETag": etag}

        sent = list(pool.map(send, range(1, len(parts) + 1)))
        _require_unchanged(path, entry)
        client.complete_multipart_upload(**upload, MultipartUpload={"Parts": sent})

    def _resume_or_begin(self, key: str) -> tuple[_Upload, dict[int, str]]:
        """A multipart upload to this key, and the ETag of each part that it has already."""
        client, bucket = self._client, self._bucket
        begun = client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", [])
        earlier = [each["UploadId"] for each in begun if each["Key"] == key]
        if not earlier:
            new = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
            return _Upload(Bucket=bucket, Key=key, UploadId=new), {}
        upload = _Upload(Bucket=bucket, Key=key, UploadId=earlier[-1])
        pages = client.get_paginator("list_parts").paginate(**upload)
        return upload, {part["PartNumber"]: part["ETag"] for page in pages for part in page.get("Parts", [])}

    def get(self, ranges: list[tuple[StorageEntry, int]]) -> Iterator[bytes]:
        for entry, offset in ranges:
            if offset < entry["size"]:
                with self._explained():
                    reply = self._client.get_object(Bucket=self._bucket, Key=entry["path"], Range=f"bytes={offset}-")
                    with contextlib.closing(reply["Body"]) as body:
                        if reply.get("ETag", "").strip('"') != entry["version"]:
                            raise Changed
                        yield from body.iter_chunks(CHUNK)
            yield b""


def _require_unchanged(path: Path, entry: StorageEntry) -> None:
    if version(os.stat(path)) != entry["version"]:
        raise TpiError(f"{path} changed during the copy, and was not stored. Copy again.")
