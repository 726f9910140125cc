"""What this tpi would put on a node. When that changes, nodes are configured again."""

import hashlib
import logging
import posixpath
import re
from functools import cache
from pathlib import Path

import tpi
from tpi import paths
from tpi.deploys import assets, fingerprint
from tpi.errors import BadInput
from tpi.files import write_atomic

log = logging.getLogger(__name__)

_PACKAGE = Path(tpi.__file__).parent


def _sources(*patterns: str) -> dict[str, str]:
    found = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return {f"tpi/{path.relative_to(_PACKAGE)}": path.read_text(encoding="utf-8") for path in found}


@cache
def runtime() -> dict[str, str]:
    """The files of the job runtime, by their paths within it."""
    return {
        "main.py": Path(assets.path("runtime/main.py")).read_text(encoding="utf-8"),
        **_sources("__init__.py", "durations.py", "errors.py", "files.py", "text.py", "formats/*.py", "node/**/*.py"),
    }


def digest(files: dict[str, str]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]


@cache
def runtime_version() -> str:
    """The name of the runtime's folder on the state volume."""
    return digest(runtime())


@cache
def current() -> dict[str, str]:
    """The input `revision` of every NodeConfig."""
    return {"runtime": runtime_version(), "deploys": deploys_version(_PACKAGE)}


def deploys_version(package: Path) -> str:
    """The deploys' fingerprint. That takes a tenth of a second, so it is cached under a digest of all that it reads."""
    sources = hashlib.sha256()
    for path in fingerprint.inputs(package):
        sources.update(f"{path.relative_to(package)} {blob_id(path.read_bytes())}\n".encode())
    cached = paths.cache() / "revisions" / sources.hexdigest()
    try:
        if version := cached.read_text(encoding="ascii"):
            return version
    except (OSError, UnicodeDecodeError) as error:
        log.debug("The deploys' fingerprint is not in the cache: %s", error)
    version = fingerprint.digest_deploys(package)
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(cached, version)
    except OSError as error:
        log.debug("The deploys' fingerprint was not cached: %s", error)
    return version


def covers(deploy: str, path: str) -> bool:
    """Whether a file is part of one of a team's deploys, as are all in its folder, if it has its own."""
    folder = posixpath.dirname(deploy)
    if folder in ("", "stacks"):
        return path == deploy
    return path.startswith(f"{folder}/") and not re.search(r"/(\.|__pycache__)", path)


def blob_id(data: bytes) -> str:
    """Names a file's contents as git does, so that a plan can find them in the history."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def team_files(root: Path, deploys: list[str]) -> dict[str, str]:
    """The id of each file of a team's deploys, by its path from the workspace's root."""
    found: dict[str, str] = {}
    for name in deploys:
        if not (path := root / name).is_file():
            raise BadInput(f"deploys: {name} is not a file in {root}.")
        nearby = [path] if path.parent in (root, root / "stacks") else path.parent.rglob("*")
        files = {file.relative_to(root).as_posix(): file for file in nearby if file.is_file()}
        found |= {key: blob_id(file.read_bytes()) for key, file in files.items() if covers(name, key)}
    return dict(sorted(found.items()))


def team_digests(files: dict[str, str], deploys: list[str]) -> list[dict[str, str]]:
    """Each of a team's deploys, with a digest of its files."""
    return [{"path": name, "digest": digest({k: v for k, v in files.items() if covers(name, k)})} for name in deploys]
