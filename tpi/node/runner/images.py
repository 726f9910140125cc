"""A job's image: pulled once for the cluster by skopeo, and unpacked once for each node by umoci."""

import contextlib
import hashlib
import os
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpi.errors import BadInput, TpiError
from tpi.files import locked, read_json, remove_tree, write_json
from tpi.formats import image_reference
from tpi.node.jobs import upload_cache
from tpi.node.jobs.records import Record
from tpi.node.runner import local_disk
from tpi.node.runner.shell import TICK

_NAME = "org.opencontainers.image.ref.name"
_NOT_ANSWERING = ("dial tcp", "timeout", "connection re", "no space left", "toomanyrequests", "HTTP status: 5")


class Image(NamedTuple):
    root: Path  # The job's own.
    digest: str
    variables: dict[str, str]


class Fetcher:
    """`goes_on` is told what takes the time, and raises if the job has been told to stop."""

    def __init__(self, record: Record, image: str, goes_on: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self._record, self._image, self._goes_on, self._warn = record, image, goes_on, warn
        self._layout = upload_cache.Cache(record.user).images / hashlib.sha256(image.encode()).hexdigest()[:16]

    def fetch(self, work: Path, root: Path, variables: dict[str, str]) -> Image:
        """Every worker and attempt gets what the name meant when the first of them asked."""
        self._layout.parent.mkdir(exist_ok=True)
        with self._locked(self._layout, "pulling its image"):
            write_json(self._layout.with_suffix(".json"), {"image": self._image}, durable=False)
            tag = self._record.id if self._record.id in self._tags() else self._pull(work, variables)
            digest = self._tags()[tag]
            config = self._blob(self._blob(digest)["config"]["digest"]).get("config") or {}
        unpacked = local_disk.images() / digest.partition(":")[2]
        with self._locked(unpacked, "unpacking its image"):
            if unpacked.exists() and _was_changed(unpacked):
                remove_tree(unpacked.rename(unpacked.with_suffix(f".{os.getpid()}")))
            if not unpacked.exists():
                with self._locked(self._layout, "unpacking its image", shared=True):
                    self._unpack(tag, unpacked)
            os.utime(unpacked)
            # Hard links make a root that the job can install into, in no time and no space.
            self._call("unpacking its image", "cp", "--archive", "--link", unpacked / "root", root)
        return Image(root, digest, dict(item.split("=", 1) for item in config.get("Env") or () if "=" in item))

    def _tags(self) -> dict[str, str]:
        manifests = (read_json(self._layout / "index.json") or {}).get("manifests") or ()
        return {name: entry["digest"] for entry in manifests if (name := entry.get("annotations", {}).get(_NAME))}

    def _blob(self, digest: str) -> Any:
        return read_json(self._layout / "blobs" / digest.replace(":", "/"))

    def _pull(self, work: Path, variables: dict[str, str]) -> str:
        is_archive = image_reference.is_archive(self._image)
        try:
            source = _archive(work / self._image) if is_archive else f"docker://{self._image}"
            copy = [
                "skopeo",
                f"--tmpdir={local_disk.local()}",
                "copy",
                "--quiet",
                "--remove-signatures",
                "--retry-times=2",
            ]
            self._call("pulling its image", *copy, source, f"oci:{self._layout}:{self._record.id}", variables=variables)
        except TpiError as error:
            passing = any(sign in str(error) for sign in _NOT_ANSWERING)
            if passing and not is_archive and self._tags():
                self._warn(f"{self._image} could not be pulled, so the cluster's last copy of it ran.")
                return list(self._tags())[-1]
            raise (TpiError if passing else BadInput)(f"image {self._image}: {error}") from None
        return self._record.id

    def _unpack(self, tag: str, target: Path) -> None:
        remove_tree(draft := target.with_suffix(".new"))
        draft.mkdir()
        doing, root = "unpacking its image", draft / "root"
        self._call(doing, "umoci", "raw", "unpack", "--rootless", f"--image={self._layout}:{tag}", root)
        # Jobs share the files, so none may be changed in place. Folders are each job's own.
        self._call(doing, "chmod", "-R", "u+rX,a-w", root)
        self._call(doing, "find", root, "-type", "d", "-exec", "chmod", "u+w", "{}", "+")
        (draft / "unpacked").touch()
        draft.rename(target)

    @contextlib.contextmanager
    def _locked(self, folder: Path, doing: str, *, shared: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            while True:
                with contextlib.suppress(BlockingIOError):
                    stack.enter_context(locked(folder.with_suffix(".lock"), shared=shared, wait=False))
                    break
                self._goes_on(doing)
                time.sleep(TICK)
            yield

    def _call(self, doing: str, *command: str | Path, variables: dict[str, str] | None = None) -> None:
        with tempfile.TemporaryFile() as said:
            process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
            try:
                while process.poll() is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(TICK)
                    self._goes_on(doing)
            finally:
                process.kill()
                process.wait()
            if process.returncode:
                said.seek(0)
                last = (said.read().decode(errors="replace").strip().splitlines() or [f"{command[0]} failed"])[-1]
                raise TpiError(last.partition(" msg=")[2].strip('"').replace('\\"', "'") or last)


def _was_changed(unpacked: Path) -> bool:
    """A job owns the files that it shares, so it can make one writable after all."""
    changed = ["-type", "f", "(", "-perm", "/222", "-o", "-newer", str(unpacked / "unpacked"), ")", "-print", "-quit"]
    found = subprocess.run(["find", str(unpacked / "root"), *changed], capture_output=True)
    return bool(found.stdout or found.returncode)


def _archive(path: Path) -> str:
    """What `docker save` writes has a manifest.json, and what `podman save --format oci-archive` does has none."""
    try:
        with tarfile.open(path) as archive:
            is_dockers = any(member.name.removeprefix("./") == "manifest.json" for member in archive)
    except (OSError, tarfile.TarError, EOFError) as error:
        raise TpiError(getattr(error, "strerror", None) or "not a whole tar archive") from None
    return f"{'docker' if is_dockers else 'oci'}-archive:{path}"
