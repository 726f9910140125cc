"""Reading which packages an environment has, from the files that their installers leave."""

import contextlib
import itertools
import re
import shutil
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi.files import read_or_empty, walk
from tpi.formats import parsing
from tpi.formats.installed import CONDA, LOCAL, Packages

_IN_AN_IMAGE = ("usr/local", "opt/*", "*venv")  # The usual prefixes.


class _Commit(TypedDict, total=False):
    vcs: str
    commit_id: str
    requested_revision: str


class DirectUrl(TypedDict, total=False):
    """`direct_url.json`, of a package that came from no index."""

    url: str
    subdirectory: str
    vcs_info: _Commit
    dir_info: object


class _CondaRecord(TypedDict):
    name: str
    version: str
    url: str


class Distribution(NamedTuple):
    """An installed Python package."""

    name: str
    version: str
    folder: Path  # Its .dist-info.
    origin: DirectUrl

    def described(self) -> str:
        if not (url := self.origin.get("url")):
            return self.version
        if url.startswith("file:") and "vcs_info" not in self.origin:
            return f"{self.version} @ {LOCAL}"
        url = without_secrets(url)
        if commit := self.origin.get("vcs_info"):
            url = f"{commit.get('vcs')}+{url}@{commit.get('commit_id')}"
        if folder := self.origin.get("subdirectory"):
            url += f"#subdirectory={folder}"
        return f"{self.version} @ {url}"

    def requirements(self) -> list[str]:
        return re.findall(r"^Requires-Dist: (.*)", read_or_empty(self.folder / "METADATA").partition("\n\n")[0], re.M)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def without_secrets(url: str) -> str:
    """Less its login, its query, its fragment and conda's token. The user name of SSH is no secret."""
    parts = urllib.parse.urlsplit(url)
    host = parts.netloc if parts.scheme.endswith("ssh") else parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{re.sub(r'^/t/[^/]+', '', parts.path)}"


def site_packages(prefix: Path) -> list[Path]:
    folders = prefix.glob("lib/python3*/*-packages")
    return [folder for folder in folders if not folder.parent.is_symlink()]  # conda links python3.1 to python3.12.


def distributions(prefix: Path) -> Iterator[Distribution]:
    """Those that conda did not install."""
    of_conda = {normalised(file.stem.rpartition("-")[0]) for file in prefix.glob("conda-meta/*.json")}
    for folder in itertools.chain(*(site.glob("*.dist-info") for site in site_packages(prefix))):
        if of_conda and (normalised(folder.stem) in of_conda or read_or_empty(folder / "INSTALLER").strip() == "conda"):
            continue
        name, _, version = folder.stem.rpartition("-")
        origin: DirectUrl = {}
        with contextlib.suppress(OSError, parsing.Damaged):
            origin = parsing.read(DirectUrl, folder / "direct_url.json") or {}
        yield Distribution(normalised(name), version, folder, origin)


def of(prefix: Path) -> Packages:
    found = {each.name: each.described() for each in distributions(prefix)}
    for file in prefix.glob("conda-meta/*.json"):
        with contextlib.suppress(OSError, parsing.Damaged):
            record = parsing.loads(_CondaRecord, file.read_bytes(), file)
            found[CONDA + record["name"]] = f"{record['version']} @ {without_secrets(record['url'])}"
    return dict(sorted(found.items()))


def of_image(root: Path) -> Packages:
    prefixes = itertools.chain(*map(root.glob, _IN_AN_IMAGE))
    own = (prefix for prefix in prefixes if prefix.resolve().is_relative_to(root.resolve()))
    return {name: version for prefix in own for name, version in of(prefix).items()}


def python_version(prefix: Path, packages: Packages) -> str | None:
    if from_conda := packages.get(f"{CONDA}python"):
        return from_conda.partition(" ")[0]
    match = re.search(r"^version(?:_info)? = (\S+)", read_or_empty(prefix / "pyvenv.cfg"), re.M)
    return match[1] if match else None


def count_files(prefix: Path) -> int:
    """Less those that Python compiles as it goes."""
    entries = walk(prefix, enter=lambda path: not path.endswith("/__pycache__"))
    return sum(not entry.is_dir(follow_symlinks=False) for _, entry in entries)


def remove_projects(prefix: Path) -> None:
    """Uninstall what came from a folder, which belongs to one job alone."""
    for each in list(distributions(prefix)):
        if "dir_info" in each.origin:
            _remove(prefix, (each.folder.parent / line.rsplit(",", 2)[0].strip('"') for line in _lines(each, "RECORD")))
            shutil.rmtree(each.folder, ignore_errors=True)
    for site in site_packages(prefix):  # What `setup.py develop` leaves.
        _remove(prefix, [*site.glob("*.egg-link"), site / "easy-install.pth"])
    shutil.rmtree(prefix / "src", ignore_errors=True)  # Where `pip install -e git+…` clones.


def _lines(distribution: Distribution, name: str) -> list[str]:
    return list(filter(None, read_or_empty(distribution.folder / name).splitlines()))


def _remove(prefix: Path, files: Iterable[Path]) -> None:
    """Remove these files, and the folders that this leaves with no module, which would still import."""
    root = prefix.resolve()
    for file in files:
        folder = file.parent.resolve()
        if folder.is_relative_to(root):
            (folder / file.name).unlink(missing_ok=True)
            for compiled in folder.glob(f"__pycache__/{file.stem}.*.pyc"):
                compiled.unlink()
            for emptied in (folder / "__pycache__", folder, *folder.parents[:8]):
                with contextlib.suppress(OSError):  # It has other files.
                    if emptied.is_relative_to(root) and emptied.name not in ("site-packages", "bin"):
                        emptied.rmdir()
