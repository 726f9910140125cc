"""Facts that the node answers with yes or no. Unlike others, these can be recorded in a script (see `recording`)."""

import hashlib
import shlex
from collections.abc import Sequence

from pyinfra.api import FactBase

from tpi.deploys import apt
from tpi.formats import layout


class Check(FactBase[bool]):
    """A fact whose command is made by `yes_or_no`."""

    @staticmethod
    def default() -> bool:
        return False

    def process(self, output: list[str]) -> bool:
        return output == ["yes"]


def yes_or_no(test: str) -> str:
    return f"if {{ {test}\n}} >/dev/null 2>&1; then echo yes; else echo no; fi"


def digest_command(paths: Sequence[object], settings: str = "") -> str:
    """Shell that prints what a stamp holds: a digest of these files, of which any may be missing, and of `settings`."""
    read = f"cat {shlex.join(map(str, paths))} 2>/dev/null"
    if settings:
        read = f"{{ {read}; echo {hashlib.sha256(settings.encode()).hexdigest()}; }}"
    return f"{read} | sha256sum"


class Succeeds(Check):
    """Whether a shell command succeeds."""

    def command(self, test: str) -> str:
        return yes_or_no(test)


class FileMatches(Check):
    """Whether a file has this content and this mode. Only a digest of the content is sent."""

    def command(self, path: str, content: str, mode: str) -> str:
        file, digest = shlex.quote(path), hashlib.sha256(content.encode()).hexdigest()
        return yes_or_no(f'[ "$(stat -c %a {file})" = {mode} ] && [ "$(sha256sum < {file})" = "{digest}  -" ]')


class PackagesInstalled(Check):
    """Whether all of these are installed and configured. pyinfra's `DebPackages` would fetch the whole list."""

    def command(self, packages: Sequence[str]) -> str:
        return yes_or_no(apt.are_installed(packages))


class StampIsCurrent(Check):
    """Whether the watched files are as they were when the stamp was written, and `test` succeeds."""

    def command(self, stamp: str, watched: Sequence[object], test: str = "true", settings: str = "") -> str:
        digest = digest_command(watched, settings)
        return yes_or_no(f'[ "$({digest})" = "$(cat {layout.STAMPS / stamp})" ] && {test}')
