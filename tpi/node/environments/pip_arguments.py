"""What a `pip install` asks for: its arguments, with the requirements files that they name read in."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tpi.node.environments import pip_syntax
from tpi.node.environments.pip_syntax import Option


class NotUnderstood(Exception):
    """The command is left to pip: it installs elsewhere, say, or has a mistake that pip can explain better."""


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
        for option in pip_syntax.arguments(words):
            if isinstance(option, str):
                (self.constraints if constraining else self.requirements).append(option)
            elif not option.is_understood:
                raise NotUnderstood
            elif option.name == "--requirement":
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
        if self.files_read > pip_syntax.MOST_FILES or not file.is_file():  # A pipe can be read only once.
            raise NotUnderstood
        try:
            for _, line in pip_syntax.lines(file.read_bytes(), os.environ):
                requirement, dash, options = re.sub(r"^-", " -", line).partition(" -")
                words = [requirement.strip()] if requirement else []
                self.read_words(words + shlex.split(dash + options), file.parent, constraining=constraining)
        except (OSError, ValueError):
            raise NotUnderstood from None


def parse(words: list[str]) -> PipArguments:
    """`words` are all of pip's arguments but `install`."""
    arguments = PipArguments()
    arguments.read_words(words, Path())
    return arguments
