"""What a `pip install` asks for, read from its arguments and its files as pip would."""

import codecs
import posixpath
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpi.errors import BadInput
from tpi.node.environments import pip_syntax
from tpi.node.environments.packages import normalised
from tpi.node.environments.pip_syntax import Option
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import PushedFiles, Uncertain

# An install that fails its trial fails with these options too, as with the inert ones.
_HARMLESS = re.compile(
    r"--(upgrade|upgrade-strategy|pre|prefer-binary|force-reinstall|no-compile|require-hashes|no-build-isolation)"
)
_FROM_AN_INDEX = re.compile(r"[A-Za-z0-9](?!.*\.(?:whl|zip|tar|gz|tgz|bz2|xz)\b)[^/@\\$]*")
_OWN_PROJECT = re.compile(r"(\.(?:/[\w./-]*)?)(?:\[[^\]]*\])?")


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
        for argument in pip_syntax.arguments(words):
            match argument:
                case Option("--requirement", str(name)):
                    self._take_file(name, folder, place)
                case Option("--constraint", str(name)):  # They install nothing, and can only rule more out.
                    before = len(self._request.requirements)
                    self._take_file(name, folder, place)
                    del self._request.requirements[before:]
                case Option("--index-url" | "--extra-index-url" as option, str(url)) if re.match("https?://", url):
                    self._request.indexes.append((option, url))
                case str(path) | Option("--editable", str(path)) if project := _OWN_PROJECT.fullmatch(path):
                    self._take_project(posixpath.normpath(f"{self._install.folder}/{project[1]}/pyproject.toml"))
                case str():
                    self._take_requirement(argument, place)
                case Option(option):
                    if not (argument.is_understood and (argument.is_inert or _HARMLESS.fullmatch(option))):
                        self._request.is_known = False

    def _take_requirement(self, requirement: str, place: str) -> None:
        if _FROM_AN_INDEX.fullmatch(requirement):
            self._request.requirements.append(Requirement(requirement, place))
        else:
            self._request.is_known = False

    def _take_file(self, name: str, folder: str, place: str) -> None:
        self._opened += 1
        if re.search(r"^[/~-]|[:$]", name) or self._opened > pip_syntax.MOST_FILES:
            raise Uncertain
        path = posixpath.normpath(f"{folder}/{name}")
        try:
            lines = list(pip_syntax.lines(self._files.require(path, place), self._variables))
        except UnicodeDecodeError:
            raise Uncertain from None
        for number, line in lines:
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


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise Uncertain from None
