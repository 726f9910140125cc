"""Telling the files of a virtual environment or a conda prefix from those of the project around it."""

import os
import re
from collections.abc import Iterable, Sequence

from tpi.files import lstat, short_path
from tpi.node.jobs.records import Record

NOT_PULLED = "it is a virtual environment. Pull it by its path"
MARKS = ("pyvenv.cfg", "conda-meta")
OF_AN_ENVIRONMENT = re.compile(
    r"s?bin|lib(64|exec)?|include|share|etc|man|ssl|pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG"
    r"|conda-meta|condabin|compiler_compat|\w+-conda\w*-linux-gnu|pkgs|shell"
)
_OF_A_PROJECT = re.compile(r".*\.py|pyproject\.toml|requirements\.txt|.*\.tp\.toml|\.git")
_PACKAGES = re.compile(r"/lib(64)?/python3[^/]*/site-packages$")


def is_marked(folder: str) -> bool:
    """Whether an environment was made in this folder."""
    for mark in MARKS:
        try:
            lstat(f"{folder}/{mark}")
        except OSError:
            continue
        return True
    return False


def is_only_an_environment(folder: str) -> bool:
    """After `python -m venv .` a folder is a project too, whose `lib` or `share` may be its own."""
    if not is_marked(folder):
        return False
    try:
        with short_path(folder) as short:
            return not any(map(_OF_A_PROJECT.fullmatch, os.listdir(short)))
    except OSError:
        return False


class Environments:
    """The environments below some folders. Each folder is looked at once, and only when something in it is asked about.

    A file that was put beside an environment's own `bin` and `lib` is not the environment's.
    Of a folder that is a project too, only `site-packages` is.
    """

    def __init__(self, roots: Iterable[str]) -> None:
        self._holders: dict[str, str | None] = dict.fromkeys(["", *roots])
        self._is_one = dict.fromkeys(self._holders, False)

    def holding(self, place: str, is_folder: bool = False) -> str | None:
        """The environment that has this file or folder, or that it is."""
        unseen, folder = [], place if is_folder else place.rpartition("/")[0]
        while folder not in self._holders:
            unseen.append(folder)
            folder = folder.rpartition("/")[0]
        for folder in reversed(unseen):
            self._holders[folder] = holder = self._from_above(folder) or (folder if _PACKAGES.search(folder) else None)
            self._is_one[folder] = not holder and is_only_an_environment(folder)
        if not is_folder:
            return self._from_above(place)
        return place if self._is_one[place] else self._holders[place]

    def _from_above(self, place: str) -> str | None:
        folder, _, name = place.rpartition("/")
        return folder if self._is_one[folder] and OF_AN_ENVIRONMENT.fullmatch(name) else self._holders[folder]


def sift(record: Record, places: dict[str, str], asked: Sequence[str] = ()) -> tuple[dict[str, str], set[str]]:
    """Those of a job's files that are in no environment, or in one that a path names. Also the other environments."""
    environments = Environments(map(str, record.work_folders().values()))
    own, left_out = {}, set()
    for name, place in places.items():
        if holder := environments.holding(place):
            folder = name.removesuffix(place.removeprefix(holder))
            if not any(f"{path.lstrip('/')}/".startswith(f"{folder}/") for path in asked):
                left_out.add(folder)
                continue
        own[name] = place
    return own, left_out
