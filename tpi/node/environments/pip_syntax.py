"""How pip splits a command into options, and a requirements file into lines."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MOST_FILES = 100  # That one command reads. Files can name each other in a ring.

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
_TAKES_NONE = {f"--{name}" for name in f"{_FLAGS} {_INERT_FLAGS}".split()}


class Option(NamedTuple):
    name: str  # The long one.
    value: str | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"

    @property
    def is_inert(self) -> bool:
        return self.name in _INERT

    @property
    def is_understood(self) -> bool:
        return self.name in (_TAKES_NONE if self.value is None else _TAKES_VALUE)


def arguments(words: list[str]) -> Iterator[Option | str]:
    """Each option with its value, and each word that is neither."""
    left = words[::-1]
    while left:
        word = left.pop()
        if not word.startswith("-"):
            yield word
            continue
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        else:
            name, joined, value = _SHORT.get(word[:2], word), word[2:], word[2:]
            if value and name in _TAKES_NONE:  # Such as -qU.
                left.append(f"-{value}")
                joined = ""
        if joined:
            yield Option(name, value)
        else:
            yield Option(name, left.pop() if name in _TAKES_VALUE and left else None)


def lines(content: bytes, variables: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Those that say something, with their numbers. PowerShell saves the output of `pip freeze` as UTF-16."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    parts: list[str] = []
    for number, line in enumerate([*content.decode("utf-16" if is_wide else "utf-8-sig").splitlines(), ""], 1):
        is_comment = line.lstrip().startswith("#")
        if line.endswith("\\") and not is_comment:
            parts.append(line.strip("\\"))
            continue
        whole = "".join(parts) + ("" if is_comment else line)
        if said := re.sub(r"(^|\s)#.*", "", whole).strip():
            expanded = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: variables.get(match[1]) or match[0], said)
            yield number - len(parts), expanded.replace("\t", " ")
        parts = []
