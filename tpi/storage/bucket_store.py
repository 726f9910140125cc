"""A bucket, over S3. A large file goes in parts, and parts that arrived before an interruption are kept."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tpi.errors import TpiError
from tpi.files import CHUNK, hash_file
from tpi.node.rpc.volume_files import version
from tpi.remote.s3 import Connection
from tpi.storage.store import Advance, Changed, Entry

PART = 8 << 20
MOST_PARTS = 10_000
PARALLEL = 4


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def _parts(size: int) -> range:
    """Their offsets. The step is their size."""
    return range(0, max(size, 1), max(PART, -(-size // MOST_PARTS)))


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _etag(path: Path, size: int) -> str:
    """What most servers make of this file when tpi uploads it."""
    parts = _parts(size)
    sums = [_md5(_read(path, offset, parts.step)) for offset in parts]
    return sums[0].hex() if len(sums) == 1 else f"{_md5(b''.join(sums)).hex()}-{len(sums)}"


class BucketStore:
    keeps_links = False

    def __init__(self, connection: Connection) -> None:
        self._client, self._bucket, self._explained = connection.client, connection.bucket, connection.explained

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        def file(found: Any) -> Entry:
            entry = {"path": found["Key"], "kind": "file", "size": found["Size"], "executable": False}
            return entry | {"version": found["ETag"].strip('"'), "modified": found["LastModified"].timestamp()}

        def folder(key: str) -> Entry:
            return {"path": key.rstrip("/"), "kind": "folder", "size": 0, "modified": None}

        prefix, inside, marked = f"{path}/" if path else "", [], False
        with self._explained():
            listing = self._client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="" if recursive else "/"):
                inside += [folder(each["Prefix"]) for each in page.get("CommonPrefixes", [])]
                for each in page.get("Contents", []):
                    marked = True
                    if each["Key"] != prefix:
                        inside.append(folder(each["Key"]) if each["Key"].endswith("/") else file(each))
            if inside or marked or not path:
                return [folder(path), *sorted(inside, key=lambda entry: entry["path"])]
            first = self._client.list_objects_v2(Bucket=self._bucket, Prefix=path, MaxKeys=1).get("Contents", [])
        return [file(each) for each in first if each["Key"] == path]

    def same(self, pairs: list[tuple[Path, Entry]]) -> list[bool]:
        def one(pair: tuple[Path, Entry]) -> bool:
            path, entry = pair
            if _etag(path, entry["size"]) == entry["version"]:
                return True
            digest = hashlib.sha256()  # Another tool's parts, or encryption, give another ETag.
            for data in self.get([(entry, 0)]):
                digest.update(data)
            return digest.hexdigest() == hash_file(path)[1]

        with ThreadPoolExecutor(PARALLEL) as pool:
            return list(pool.map(one, pairs))

    def put(self, pairs: list[tuple[Path, Entry]], force: bool, advance: Advance) -> None:
        files = [(path, entry) for path, entry in pairs if entry["kind"] == "file"]

        def whole(pair: tuple[Path, Entry]) -> None:
            path, entry = pair
            data = path.read_bytes()
            _require_unchanged(path, entry)
            self._client.put_object(Bucket=self._bucket, Key=entry["path"], Body=data)
            advance(len(data))

        pool = ThreadPoolExecutor(PARALLEL)
        try:
            with self._explained():
                list(pool.map(whole, (pair for pair in files if pair[1]["size"] <= PART)))
                for path, entry in (pair for pair in files if pair[1]["size"] > PART):
                    self._put_in_parts(path, entry, pool, advance)
        finally:
            pool.shutdown(cancel_futures=True)

    def _put_in_parts(self, path: Path, entry: Entry, pool: ThreadPoolExecutor, advance: Advance) -> None:
        client, place = self._client, dict[str, Any](Bucket=self._bucket, Key=entry["path"])
        begun = client.list_multipart_uploads(Bucket=self._bucket, Prefix=entry["path"]).get("Uploads", [])
        earlier = [upload["UploadId"] for upload in begun if upload["Key"] == entry["path"]]
        place["UploadId"] = earlier[-1] if earlier else client.create_multipart_upload(**place)["UploadId"]
        pages = client.get_paginator("list_parts").paginate(**place) if earlier else ()
        arrived = {part["PartNumber"]: part["ETag"] for page in pages for part in page.get("Parts", [])}
        parts = _parts(entry["size"])

        def send(number: int) -> Any:
            data, etag = _read(path, parts[number - 1], parts.step), arrived.get(number, "")
            if etag.strip('"') != _md5(data).hex():
                etag = client.upload_part(**place, PartNumber=number, Body=data)["ETag"]
            advance(len(data))
            return {"PartNumber": number, "ETag": etag}

        sent = list(pool.map(send, range(1, len(parts) + 1)))
        _require_unchanged(path, entry)
        client.complete_multipart_upload(**place, MultipartUpload={"Parts": sent})

    def get(self, ranges: list[tuple[Entry, int]]) -> Iterator[bytes]:
        for entry, offset in ranges:
            if offset < entry["size"]:
                with self._explained():
                    reply = self._client.get_object(Bucket=self._bucket, Key=entry["path"], Range=f"bytes={offset}-")
                    with contextlib.closing(reply["Body"]) as body:
                        if reply.get("ETag", "").strip('"') != entry["version"]:
                            raise Changed
                        yield from body.iter_chunks(CHUNK)
            yield b""


def _require_unchanged(path: Path, entry: Entry) -> None:
    if version(os.stat(path)) != entry["version"]:
        raise TpiError(f"{path} changed during the copy, and was not stored. Copy again.")
