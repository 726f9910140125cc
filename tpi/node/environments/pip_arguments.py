"""What a `pip install` asks for: its arguments, with the requirements files that they name read in."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "-U": "--upgrade",
    "-I": "--ignore-installed",
    "-q": "--quiet",
    "-v": "--verbose",
}
# Options that only change what is printed or downloaded, and then those that can change the result.
_INERT_FLAGS = "quiet verbose no-cache-dir no-cache no-input no-color disable-pip-version-check no-warn-script-location"
_INERT_WITH_VALUE = "progress-bar root-user-action timeout default-timeout retries resume-retries cache-dir hash"
_FLAGS = """upgrade force-reinstall ignore-installed no-deps no-dependencies pre no-index no-build-isolation use-pep517
    no-use-pep517 prefer-binary require-hashes compile no-compile ignore-requires-python break-system-packages
    no-warn-conflicts no-clean"""
_WITH_VALUE = """requirement constraint editable index-url extra-index-url find-links no-binary only-binary
    trusted-host upgrade-strategy config-settings global-option use-feature use-deprecated exists-action"""
_INERT = {f"--{name}" for name in f"{_INERT_FLAGS} {_INERT_WITH_VALUE}".split()}
_TAKES_VALUE = {f"--{name}" for name in f"{_WITH_VALUE} {_INERT_WITH_VALUE}".split()}
_KNOWN = _INERT | _TAKES_VALUE | {f"--{name}" for name in _FLAGS.split()}
_MOST_FILES = 100


class NotUnderstood(Exception):
    """The command is left to pip: it installs elsewhere, say, or has a mistake that pip can explain better."""


class Option(NamedTuple):
    name: str
    value: str | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"

    @property
    def is_inert(self) -> bool:
        return self.name in _INERT


@dataclass
class PipArguments:
    options: list[Option] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    editables: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    constraint_files: list[str] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    files_read: int = 0

    def values(self, name: str) -> list[str]:
        return [option.value or "" for option in self.options if option.name == name]

    def read_words(self, words: list[str], folder: Path, *, constraining: bool = False) -> None:
        """`folder` is where the files are that these name."""
        words = list(words)
        while words:
            if not (word := words.pop(0)).startswith("-"):
                (self.constraints if constraining else self.requirements).append(word)
                continue
            option = _take_option(word, words)
            if option.name == "--requirement":
                self.read_file(folder / (option.value or ""), constraining=constraining)
            elif option.name == "--constraint":
                self.constraint_files.append(os.path.abspath(folder / (option.value or "")))
                self.read_file(folder / (option.value or ""), constraining=True)
            elif option.name == "--editable":
                self.editables.append(option.value or "")
            elif option.name == "--find-links" and option.value and (folder / option.value).exists():
                self.options.append(Option(option.name, os.path.relpath(folder / option.value)))
            elif option.name == "--hash":
                self.hashes.append(option.value or "")
            else:
                self.options.append(option)

    def read_file(self, file: Path, *, constraining: bool = False) -> None:
        self.files_read += 1
        if self.files_read > _MOST_FILES or not file.is_file():  # A pipe can be read only once.
            raise NotUnderstood
        try:
            for line in _lines(file.read_bytes()):
                requirement, dash, options = re.sub(r"^-", " -", line).partition(" -")
                words = [requirement.strip()] if requirement else []
                self.read_words(words + shlex.split(dash + options), file.parent, constraining=constraining)
        except (OSError, ValueError):
            raise NotUnderstood from None


def _take_option(word: str, rest: list[str]) -> Option:
    """The option that `word` begins. Its value, and the other letters of such as `-qU`, go from and to `rest`."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
    else:
        name, equals, value = _SHORT.get(word[:2], word), word[2:], word[2:]
        if value and name not in _TAKES_VALUE:
            rest.insert(0, f"-{value}")
    if name not in _KNOWN or (name in _TAKES_VALUE and not equals and not rest):
        raise NotUnderstood
    return Option(name, value if equals else rest.pop(0)) if name in _TAKES_VALUE else Option(name)


def _lines(content: bytes) -> list[str]:
    """As pip reads them. PowerShell writes the output of `pip freeze` in UTF-16."""
    source = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    lines = [re.sub(r"(^|\s)#.*", "", line) for line in source.splitlines()]
    joined = re.sub(r"\\\n", "", "\n".join(lines)).replace("\t", " ")
    expanded = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: os.environ.get(match[1]) or match[0], joined)
    return list(filter(None, map(str.strip, expanded.split("\n"))))


def parse(words: list[str]) -> PipArguments:
    """`words` are all of pip's arguments but `install`."""
    arguments = PipArguments()
    arguments.read_words(words, Path())
    return arguments
