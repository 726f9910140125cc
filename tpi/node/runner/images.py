"""A job's image: pulled once for the cluster by skopeo, and unpacked once for each node by umoci."""

import contextlib
import hashlib
import os
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

from tpi.errors import BadInput, TpiError
from tpi.files import remove_tree, write_json
from tpi.formats import image_reference, parsing
from tpi.node.environments.waiting import Waiter
from tpi.node.hardware import local_disk
from tpi.node.jobs import upload_cache
from tpi.node.jobs.records import current_user

T = TypeVar("T")

_NAME = "org.opencontainers.image.ref.name"
# skopeo tells only in its text that a registry has failed for now, rather than refused the image.
_TRANSIENT = ("dial tcp", "timeout", "connection re", "no space left", "toomanyrequests", "HTTP status: 5")


# The parts of an OCI image layout that are read here.


class _Reference(TypedDict):
    digest: str
    annotations: NotRequired[dict[str, str]]


class _Index(TypedDict, total=False):
    manifests: list[_Reference] | None


class _Manifest(TypedDict):
    config: _Reference


class _RunSettings(TypedDict, total=False):
    Env: list[str] | None
    Entrypoint: list[str] | None
    WorkingDir: str | None


class _Config(TypedDict, total=False):
    config: _RunSettings | None


class Image(NamedTuple):
    """An image that is ready on this node."""

    root: Path  # The job's own.
    digest: str
    variables: dict[str, str]
    entrypoint: list[str]
    workdir: str


class Fetcher:
    """Gets one job its image. `check_stop` is told what takes the time, and raises if the job has to stop."""

    def __init__(self, job: str, image: str, check_stop: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self._job, self._image, self._check_stop, self._warn = job, image, check_stop, warn
        self._layout = upload_cache.Cache(current_user()).images / hashlib.sha256(image.encode()).hexdigest()[:16]

    def fetch(self, work: Path, root: Path, variables: dict[str, str]) -> Image:
        """Put the image's files in `root`. `work` has an image that is an archive, and `variables` are for skopeo.

        Every worker and attempt gets what the name meant when the first of them asked.
        """
        self._layout.parent.mkdir(exist_ok=True)
        with self._locked(self._layout, "pulling its image"):
            write_json(self._layout.with_suffix(".json"), image_reference.ImageNote(image=self._image), durable=False)
            tag = self._job if self._job in self._tags() else self._pull(work, variables)
            digest = self._tags()[tag]
            manifest = self._blob(_Manifest, digest)
            config = self._blob(_Config, manifest["config"]["digest"]).get("config") or {}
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
        own = dict(item.split("=", 1) for item in config.get("Env") or () if "=" in item)
        return Image(root, digest, own, config.get("Entrypoint") or [], config.get("WorkingDir") or "/")

    def _tags(self) -> dict[str, str]:
        """The digest of each version that has been pulled, by the id of the job that pulled it."""
        index = parsing.read(_Index, self._layout / "index.json") or {}
        manifests = index.get("manifests") or []
        return {name: entry["digest"] for entry in manifests if (name := entry.get("annotations", {}).get(_NAME))}

    def _blob(self, shape: type[T], digest: str) -> T:
        file = self._layout / "blobs" / digest.replace(":", "/")
        return parsing.loads(shape, file.read_bytes(), file)

    def _pull(self, work: Path, variables: dict[str, str]) -> str:
        """Gives the tag to use."""
        is_archive = image_reference.is_archive(self._image)
        try:
            source = _archive(work / self._image) if is_archive else f"docker://{self._image}"
            copy = ["skopeo", f"--tmpdir={local_disk.local()}", "copy"]
            copy += ["--quiet", "--remove-signatures", "--retry-times=2"]
            self._call("pulling its image", *copy, source, f"oci:{self._layout}:{self._job}", variables=variables)
        except TpiError as error:
            is_transient = any(sign in str(error) for sign in _TRANSIENT)
            if is_transient and not is_archive and self._tags():
                self._warn(f"{self._image} could not be pulled, so the cluster's last copy of it ran.")
                return list(self._tags())[-1]
            message = f"image {self._image}: {error}"
            if is_transient:
                raise TpiError(message) from None
            raise BadInput(message) from None
        return self._job

    def _unpack(self, tag: str, target: Path) -> None:
        draft = target.with_suffix(".new")
        remove_tree(draft)
        draft.mkdir()
        doing, root = "unpacking its image", draft / "root"
        self._call(doing, "umoci", "raw", "unpack", "--rootless", f"--image={self._layout}:{tag}", root)
        # Jobs share the files, so none may be changed in place. Folders are each job's own.
        self._call(doing, "chmod", "-R", "u+rX,a-w", root)
        self._call(doing, "find", root, "-type", "d", "-exec", "chmod", "u+w", "{}", "+")
        (draft / "unpacked").touch()
        draft.rename(target)

    def _locked(self, folder: Path, doing: str, *, shared: bool = False) -> contextlib.AbstractContextManager[None]:
        return Waiter(doing, self._check_stop).locked(folder.with_suffix(".lock"), shared=shared)

    def _call(self, doing: str, *command: str | Path, variables: dict[str, str] | None = None) -> None:
        """Run a program, which is killed if the job has to stop. Its last line becomes the error."""
        ended = Waiter(doing, self._check_stop).run(command, os.environ if variables is None else variables, Path())
        if ended.code:
            last = ended.last_line if ended.output.strip() else f"{command[0]} failed"
            raise TpiError(last.partition(" msg=")[2].strip('"').replace('\\"', "'") or last)


def _was_changed(unpacked: Path) -> bool:
    """A job owns the files that it shares, so it can make one writable after all."""
    changed = ["-type", "f", "(", "-perm", "/222", "-o", "-newer", str(unpacked / "unpacked"), ")", "-print", "-quit"]
    found = subprocess.run(["find", str(unpacked / "root"), *changed], capture_output=True)
    return bool(found.stdout or found.returncode)


def _archive(path: Path) -> str:
    """skopeo's name for an archive. That of `docker save` has a manifest.json, and an OCI archive has none."""
    try:
        with tarfile.open(path) as archive:
            is_dockers = any(member.name.removeprefix("./") == "manifest.json" for member in archive)
    except (OSError, tarfile.TarError, EOFError) as error:
        raise TpiError(getattr(error, "strerror", None) or "not a whole tar archive") from None
    return f"{'docker' if is_dockers else 'oci'}-archive:{path}"
