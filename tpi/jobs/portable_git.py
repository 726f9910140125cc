"""Giving a job a git that works, where the project's `.git` leans on other folders of this machine.

A linked worktree, a submodule and a clone with alternates each arrive as a repository that is whole in itself.
Nothing is copied here for that: `Places` says where each part is.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tpi import text
from tpi.files import is_inside, parents
from tpi.jobs import git, versions_from_git
from tpi.jobs.places import Places
from tpi.node.jobs import patterns
from tpi.spec.job import JobSpec

_COMMON = ("objects", "refs", "packed-refs", "shallow", "info")
_OWN = re.compile(r"HEAD|index|sharedindex\.\w+")
_OF_A_STORE = re.compile(r"pack|[0-9a-f]{2}")
# What it takes to read the repository. The rest is about this machine, or may hold a login.
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|autocrlf|eol|abbrev)|extensions\.(objectformat|partialclone)"
    r"|remote\..+\.(url|fetch|promisor|partialclonefilter)|branch\..+\.(remote|merge)|submodule\..+\.(url|active)"
)
_LOGIN = re.compile(r"(?<=://)(?!git@)[^/]*@|\?.*", re.S)


def places(root: Path, spec: JobSpec) -> Places:
    """Where to find each path of a push."""
    laying = _Laying(root, spec)
    has_git = laying.add("")
    if not has_git:
        versions_from_git.provide(laying.places, spec)
    return laying.places


class _Laying:
    def __init__(self, root: Path, spec: JobSpec) -> None:
        self.places, self._root, self._spec = Places(root), root, spec

    def add(self, prefix: str) -> bool:
        """See to the repository in one folder of the project, and to its submodules. Gives whether it is pushed."""
        path = f"{prefix}.git"
        if not os.path.lexists(self._root / path):
            return False
        if self._is_ignored(path):
            if os.path.isfile(self._root / path):  # So that `.git/`, which is for folders, leaves it out too.
                self.places.lay_folder(path)
            return False
        if not (repository := git.at(self._root / prefix)):
            if os.path.isfile(self._root / path):
                self._warn(path, "the repository that it names is gone. `git worktree repair` may find it")
            return False
        if self._arrives_whole(repository):
            self._add_alternates(str(repository.own.relative_to(self._root)), repository)
        elif os.path.exists(repository.common / "reftable"):
            self._warn(path, "its refs are a reftable. `git refs migrate --ref-format=files` changes that")
            return False
        else:
            self._gather(path, repository)
        for inner in _submodules(repository.top):
            self.add(f"{prefix}{inner}/")
        return True

    def _warn(self, path: str, why: str) -> None:
        self.places.warnings.append(f"git will not work in the job with {text.path(path)}, since {why}.")

    def _is_ignored(self, path: str) -> bool:
        rules = patterns.parse([*([".git"] if self._spec.gitignore else []), *self._spec.ignore])
        found = (patterns.last_match(rules, each, True) for each in (path, *parents(path)))
        return any(rule and not rule.negated for rule in found)

    def _arrives_whole(self, repository: git.Repository) -> bool:
        """Whether the push has its folder as it is, and the way there does not depend on where the project lies."""
        if repository.own != repository.common or not repository.own.is_relative_to(self._root):
            return False
        named = git.read(repository.top / ".git").removeprefix("gitdir: ")
        way = os.path.normpath(os.path.join(repository.top.relative_to(self._root), named or ".git"))
        return is_inside(way) and self.places.of(way) == f"{self._root}/{way}"

    def _gather(self, path: str, repository: git.Repository) -> None:
        self.places.lay_folder(path)
        self.places.lay_folder(f"{path}/refs")
        for name in _COMMON:
            self.places.lay(f"{path}/{name}", repository.common / name)
        for name in filter(_OWN.fullmatch, _names(repository.own)):
            self.places.lay(f"{path}/{name}", repository.own / name)
        self.places.lay_text(f"{path}/config", "".join(_config(repository)))
        self._add_alternates(path, repository)

    def _add_alternates(self, path: str, repository: git.Repository) -> None:
        if not (stores := _alternates(repository.common / "objects")):
            return
        for number, store in enumerate(stores):
            self.places.lay_folder(f"{path}/borrowed-{number}")
            for name in filter(_OF_A_STORE.fullmatch, _names(store)):
                self.places.lay(f"{path}/borrowed-{number}/{name}", store / name)
        lines = (f"../borrowed-{number}\n" for number in range(len(stores)))
        self.places.lay_text(f"{path}/objects/info/alternates", "".join(lines))


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []


def _submodules(top: Path) -> list[str]:
    """Their folders. One behind a symlink is not a part of the project."""
    if not os.path.isfile(top / ".gitmodules"):
        return []
    named = (value.rstrip("/") for key, value in git.settings(top / ".gitmodules") if key.endswith(".path"))
    return [path for path in named if is_inside(path) and os.path.realpath(top / path) == str(top / path)]


def _alternates(objects: Path) -> list[Path]:
    """The stores that this one borrows objects from, and those that they borrow from."""
    stores = [objects]
    for store in stores:
        for line in git.read(store / "info/alternates").splitlines():
            if line and line[0] != "#" and "\0" not in line:
                other = Path(os.path.realpath(store / line))
                if other not in stores:
                    stores.append(other)
    return stores[1:]


def _config(repository: git.Repository) -> Iterator[str]:
    for key, value in git.settings(repository.common / "config"):
        if _SETTINGS.fullmatch(key) and not _LOGIN.search(key):
            section, *middle, name = key.split(".")
            heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
            yield f"[{heading}]\n\t{name} = {_quoted(_LOGIN.sub('', value))}\n"


def _quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"'
