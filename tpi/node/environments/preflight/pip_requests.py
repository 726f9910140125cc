"""What a `pip install` asks for, read from its arguments and its files as pip would."""

import codecs
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpi.errors import BadInput
from tpi.node.environments.packages import normalised
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import PushedFiles, Uncertain

_HARMLESS = re.compile(
    r"-[qvU]+|--(quiet|verbose|upgrade|pre|no-cache-dir|no-input|prefer-binary|force-reinstall|no-color|no-compile"
    r"|disable-pip-version-check|no-warn-script-location|require-hashes|no-build-isolation)"
)
_HARMLESS_WITH_VALUE = ("--progress-bar", "--timeout", "--retries", "--upgrade-strategy", "--root-user-action")
_FILES, _CONSTRAINTS = ("-r", "--requirement"), ("-c", "--constraint")
_INDEXES, _EDITABLE = ("-i", "--index-url", "--extra-index-url"), ("-e", "--editable")
_WITH_VALUE = (*_HARMLESS_WITH_VALUE, *_FILES, *_CONSTRAINTS, *_INDEXES, *_EDITABLE)
_FROM_AN_INDEX = re.compile(r"[A-Za-z0-9](?!.*\.(?:whl|zip|tar|gz|tgz|bz2|xz)\b)[^/@\\$]*")
_OWN_PROJECT = re.compile(r"(\.(?:/[\w./-]*)?)(?:\[[^\]]*\])?")
_MOST_FILES = 100


class Requirement(NamedTuple):
    text: str
    place: str  # Such as "requirements.txt, line 3".

    @property
    def name(self) -> str:
        return normalised(re.split(r"[^\w.-]", self.text)[0])


@dataclass
class Request:
    requirements: list[Requirement] = field(default_factory=list)
    indexes: list[tuple[str, str]] = field(default_factory=list)  # Each option, with its address.
    is_known: bool = True  # All that it takes comes from an index, with no option that changes how.
    projects: list[str] = field(default_factory=list)  # The names of the job's own that it builds.


class Reader:
    """Raises BadInput for a file that is missing or malformed."""

    def __init__(self, install: Install, files: PushedFiles, variables: Mapping[str, str]) -> None:
        self._install, self._files, self._variables = install, files, variables
        self._request, self._opened = Request(), 0

    def read(self) -> Request:
        self._take(self._install.arguments, self._install.folder, f"`{self._install.command}`")
        return self._request

    def _take(self, words: list[str], folder: str, place: str) -> None:
        for option, value in _options(words):
            if option in _FILES or option in _CONSTRAINTS:
                before = len(self._request.requirements)
                self._take_file(value, folder, place)
                if option in _CONSTRAINTS:  # They install nothing, and can only rule more out.
                    del self._request.requirements[before:]
            elif option in _INDEXES and value.startswith(("http://", "https://")):
                self._request.indexes.append((option, value))
            elif option in ("", *_EDITABLE) and (project := _OWN_PROJECT.fullmatch(value)):
                self._take_project(posixpath.normpath(f"{self._install.folder}/{project[1]}/pyproject.toml"))
            elif not option:
                self._take_requirement(value, place)
            elif option not in _HARMLESS_WITH_VALUE and not _HARMLESS.fullmatch(option):
                self._request.is_known = False

    def _take_requirement(self, requirement: str, place: str) -> None:
        if _FROM_AN_INDEX.fullmatch(requirement):
            self._request.requirements.append(Requirement(requirement, place))
        else:
            self._request.is_known = False

    def _take_file(self, name: str, folder: str, place: str) -> None:
        self._opened += 1
        if re.search(r"^[/~-]|[:$]", name) or self._opened > _MOST_FILES:
            raise Uncertain
        path = posixpath.normpath(f"{folder}/{name}")
        for number, line in _lines(self._files.require(path, place)):
            line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: self._variables.get(match[1]) or match[0], line)
            if "${" in line:  # The job may have that variable.
                self._request.is_known = False
            elif line.startswith("-"):
                self._take(_split(line), posixpath.dirname(path) or ".", f"{path}, line {number}")
            elif _OWN_PROJECT.fullmatch(line):
                self._take([line], folder, place)
            else:
                self._take_requirement(re.sub(r"\s+--hash[= ]\S+", "", line), f"{path}, line {number}")

    def _take_project(self, path: str) -> None:
        content = self._files.read(path) or b""
        try:
            document = tomllib.loads(content.decode())
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise BadInput(f"{path} begins with a byte order mark, which pip refuses. Save it without.") from None
            raise BadInput(f"{path} is not valid TOML: {error}. Correct it, and push again.") from None
        match document:
            case {"project": {"name": str(name), "dependencies": list(dependencies)}}:
                for dependency in dependencies:
                    self._take_requirement(str(dependency), path)
                self._request.projects.append(Requirement(name, path).name)
            case _:  # Only its build would tell.
                self._request.is_known = False


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value. A word that is no option has an empty one."""
    left = words[::-1]
    while left:
        word = left.pop()
        option, joined, value = word.partition("=")
        if word in _WITH_VALUE and left:
            yield word, left.pop()
        elif joined and option.startswith("--") and option in _WITH_VALUE:
            yield option, value
        elif word[:2] in _WITH_VALUE and word[2:]:
            yield word[:2], word[2:]
        else:
            yield (word, "") if word.startswith("-") else ("", word)


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Those that say something, with their numbers. PowerShell saves `pip freeze` as UTF-16."""
    try:
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = content.decode("utf-16" if is_wide else "utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise Uncertain from None
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        parts.append(line)
        if not line.endswith("\\") or line.lstrip().startswith("#"):
            whole = "".join(part.strip("\\") for part in parts[:-1]) + (f" {line}" if "#" in line[:1] else line)
            if said := re.sub(r"(^|\s)#.*", "", whole).strip():
                yield number + 1 - len(parts), said
            parts = []


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise Uncertain from None
