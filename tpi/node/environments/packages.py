"""Reading which packages an environment has, from the files that their installers leave."""

import contextlib
import itertools
import os
import re
import shutil
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi.files import read_or_empty, remove_tree, walk
from tpi.formats import parsing
from tpi.formats.installed import CONDA, LOCAL, Packages

_URL = re.compile(r"[a-z][a-z0-9+]*://[^\s;]+")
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
    place: Path  # Its .dist-info, or the .egg-info of `setup.py install`, or the .egg-link of `setup.py develop`.
    origin: DirectUrl

    @property
    def is_project(self) -> bool:
        """Whether it came from a folder, which belongs to one job alone."""
        return "dir_info" in self.origin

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
        return re.findall(r"^Requires-Dist: (.*)", read_or_empty(self.place / "METADATA").partition("\n\n")[0], re.M)

    def needs(self) -> set[str]:
        """The names of the packages that it requires."""
        lines = self.requirements() + _lines(self.place / "requires.txt")
        return {normalised(name[0]) for line in lines if (name := re.match(r"[\w.-]+", line))}

    def files(self) -> list[Path]:
        site = self.place.parent
        if self.place.suffix == ".egg-link":
            scripts = (file for file in site.parents[2].glob("bin/*") if _owner_of_script(file) == self.name)
            return [self.place, site / "easy-install.pth", *scripts]
        listed = [site / line.rsplit(",", 2)[0].strip('"') for line in _lines(self.place / "RECORD")]
        listed += [self.place / line for line in _lines(self.place / "installed-files.txt")]
        return [*listed, *self.place.iterdir()]


def _lines(file: Path) -> list[str]:
    return list(filter(None, read_or_empty(file).splitlines()))


def _owner_of_script(file: Path) -> str | None:
    """Of one that setuptools wrote."""
    with contextlib.suppress(OSError), file.open(errors="replace") as opened:
        if match := re.search(r"^# EASY-INSTALL-\w+-SCRIPT: '([\w.-]+)", opened.read(1000), re.M):
            return normalised(match[1])
    return None


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def without_secrets(url: str) -> str:
    """Less its login, its query, its fragment and conda's token. The user name of SSH is no secret."""
    parts = urllib.parse.urlsplit(url)
    host = parts.netloc if parts.scheme.endswith("ssh") else parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{re.sub(r'^/t/[^/]+', '', parts.path)}"


def with_login(url: str, asked: str) -> str:
    """A recorded URL as the requirements in `asked` have it, which may be with a login or a signature."""
    bare = urllib.parse.urlsplit(url)
    for given in map(urllib.parse.urlsplit, _URL.findall(asked)):
        if (given.hostname, given.path.partition("@")[0]) == (bare.hostname, bare.path.partition("@")[0]):
            return bare._replace(netloc=given.netloc, query=given.query).geturl() if bare.netloc else url
    return url


def site_packages(prefix: Path) -> list[Path]:
    folders = prefix.glob("lib/python3*/*-packages")
    return [folder for folder in folders if not folder.parent.is_symlink()]  # conda links python3.1 to python3.12.


def distributions(prefix: Path) -> Iterator[Distribution]:
    """Those that conda did not install."""
    of_conda = {normalised(file.stem.rpartition("-")[0]) for file in prefix.glob("conda-meta/*.json")}
    for site in site_packages(prefix):
        for folder in site.glob("*.dist-info"):
            is_condas = of_conda and (normalised(folder.stem) in of_conda or _lines(folder / "INSTALLER") == ["conda"])
            if not is_condas:
                name, _, version = folder.stem.rpartition("-")
                yield Distribution(normalised(name), version, folder, _origin(folder))
        # The pip of Debian 12 installs so whatever has only a setup.py.
        for listing in site.glob("*-*.egg-info/installed-files.txt"):
            name, version, *_ = listing.parent.stem.split("-")
            yield Distribution(normalised(name), version, listing.parent, _origin(listing.parent))
        yield from map(_developed, site.glob("*.egg-link"))


def _origin(folder: Path) -> DirectUrl:
    with contextlib.suppress(OSError, parsing.Damaged):
        return parsing.read(DirectUrl, folder / "direct_url.json") or {}
    return {}


def _developed(link: Path) -> Distribution:
    project = read_or_empty(link).partition("\n")[0]
    about = read_or_empty(Path(project, f"{link.stem.replace('-', '_')}.egg-info/PKG-INFO"))
    version = match[1] if (match := re.search(r"^Version: (\S+)", about, re.M)) else "0"
    return Distribution(normalised(link.stem), version, link, {"url": f"file://{project}", "dir_info": {}})


def of(prefix: Path, since: int = 0) -> Packages:
    """`since` is a ctime, for only those that were installed later, if even in the version that was there."""

    def is_new(place: Path) -> bool:
        return not since or place.lstat().st_ctime_ns > since

    found = {each.name: each.described() for each in distributions(prefix) if is_new(each.place)}
    for file in filter(is_new, prefix.glob("conda-meta/*.json")):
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


def projects(prefix: Path) -> set[str]:
    return {each.name for each in distributions(prefix) if each.is_project}


def project_files(prefix: Path) -> set[str]:
    """What the projects have put in an environment, by its path there. Only a clone's folders are listed too."""
    paths = [file for each in distributions(prefix) if each.is_project for file in each.files()]
    paths += [clone / name for clone in _clones(prefix) for name, _ in walk(clone)]
    root, real = prefix.resolve(), (path.parent.resolve() / path.name for path in paths)
    return {str(path.relative_to(root)) for path in real if path.is_relative_to(root) and os.path.lexists(path)}


def _clones(prefix: Path) -> list[Path]:
    """Those of `pip install -e git+…`."""
    return [each.parent for each in prefix.glob("src/*/.git")]


def copy_projects(prefix: Path, other: Path) -> None:
    for name in project_files(prefix):
        (other / name).parent.mkdir(parents=True, exist_ok=True)
        if _is_folder(prefix / name):
            (other / name).mkdir(exist_ok=True)
        else:
            (other / name).unlink(missing_ok=True)
            shutil.copy2(prefix / name, other / name, follow_symlinks=False)


def remove_projects(prefix: Path) -> None:
    """With the folders that this leaves with no module, which would still import."""
    files = [prefix / name for name in project_files(prefix)]
    for clone in _clones(prefix):
        remove_tree(clone)
    for file in itertools.filterfalse(_is_folder, files):
        for each in (file, *file.parent.glob(f"__pycache__/{file.stem}.*.pyc")):
            each.unlink(missing_ok=True)
        for folder in (file.parent / "__pycache__", *file.parents):
            with contextlib.suppress(OSError):  # It has other files.
                if prefix in folder.parents and folder.name not in ("site-packages", "bin"):
                    folder.rmdir()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
