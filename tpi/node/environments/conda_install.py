"""`conda env create`, `conda create` and `conda install`, which micromamba carries out in the job's one environment."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi.errors import BadInput
from tpi.formats import parsing
from tpi.formats.installed import CONDA, Step
from tpi.node.environments import hooks, packages, programs
from tpi.node.environments.install import Install, Offers, call, digest
from tpi.node.hardware import local_disk

_NAME = re.compile(r"""^name: *["']?([^\s"'#]+)""", re.M)
_PIP = re.compile(r"^( *)- *pip *: *(?:\[(?P<flow>[^\n]*)\])? *(?:#.*)?\n(?P<block>(?:(?:\1 +.*| *(?:#.*)?)\n)*)", re.M)
_ITEM = re.compile(r"""^ *- +(?:"(.*)"|'(.*)'|(.*?)) *(?: #.*)?$""", re.M)


class _Link(TypedDict):
    url: str


class _Actions(TypedDict, total=False):
    LINK: list[_Link]


class _DryRun(TypedDict, total=False):
    actions: _Actions


class EnvironmentFile(NamedTuple):
    """An environment.yml. pip's part is taken out, to be installed and checked as any `pip install` is."""

    name: str | None
    for_conda: str
    for_pip: list[str]  # Its arguments.

    @classmethod
    def read(cls, path: Path) -> "EnvironmentFile":
        try:
            source = path.read_text(encoding="utf-8-sig") + "\n"
        except (OSError, UnicodeError) as error:
            raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
        name, items = _NAME.search(source), []
        if section := _PIP.search(source):
            flow = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""", section["flow"] or "")
            items = ["".join(item).strip() for item in flow + _ITEM.findall(section["block"])]
            source = f"{source[: section.start()]}{section[1]}- pip\n{source[section.end() :]}"
        words = [word for item in items if item for word in (shlex.split(item) if item[0] == "-" else [item])]
        return cls(name[1] if name else None, re.sub(r"^prefix:.*\n", "", source, flags=re.M), words)


class CondaInstall(Install):
    """`words` are micromamba's specs and options. With `creates`, the result replaces the job's environment."""

    def __init__(self, words: list[str], prefix: Path, *, creates: bool) -> None:
        self._words, self._prefix, self._creates = words, prefix, creates
        self.request = ["conda", creates, [Path(word).read_text() if os.path.isfile(word) else word for word in words]]

    def _command(self, prefix: Path, *words: str) -> list[str | Path]:
        verb = "create" if self._creates else "install"
        return [programs.micromamba(), verb, "--yes", "--always-copy", f"--prefix={prefix}", *words]

    def offers(self, sources: Collection[str]) -> Offers:
        prefix = self._prefix.with_name("dry-run") if self._creates else self._prefix
        command = self._command(prefix, "--dry-run", "--json", "--quiet", *self._words)
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env={**os.environ, **_variables()}
        )
        try:
            links = parsing.loads(_DryRun, done.stdout).get("actions", {}).get("LINK", [])
        except parsing.Damaged:
            return dict.fromkeys(sources)
        return dict.fromkeys(sources, None if done.returncode else digest(sorted(link["url"] for link in links)))

    def run(self) -> int:
        return self._install(*self._words)

    def repeat(self, step: Step) -> int:
        urls = [described.partition(" @ ")[2] for name, described in step["added"].items() if name.startswith(CONDA)]
        if not urls:
            return 0
        (listing := self._prefix.with_name("explicit.txt")).write_text("\n".join(["@EXPLICIT", *urls, ""]))
        return self._install("--file", str(listing))

    def _install(self, *words: str) -> int:
        if self._creates:
            local_disk.discard(self._prefix)
        code = call(*self._command(self._prefix, *words), variables=_variables())
        for site in packages.site_packages(self._prefix):
            hooks.add_to_python(site)
        return code


def _variables() -> dict[str, str]:
    """Its downloads stay on the node's disk."""
    folder = str(local_disk.downloads("conda"))
    return {"MAMBA_ROOT_PREFIX": folder, "CONDA_PKGS_DIRS": f"{folder}/pkgs"}


def activation(prefix: Path, name: str | None) -> str:
    """The bash that `conda activate` runs. The environment is on the PATH already."""
    lines = ["unset VIRTUAL_ENV", f"export CONDA_PREFIX={prefix} CONDA_DEFAULT_ENV={shlex.quote(name or 'base')}"]
    lines.append("export CONDA_SHLVL=1 PYTHONNOUSERSITE=1")
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*")) + list(prefix.glob("conda-meta/state")):
        values = json.loads(file.read_text())
        variables = parsing.checked(dict[str, object], values.get("env_vars", values), file)
        lines += [f"export {shlex.quote(f'{key}={value}')}" for key, value in variables.items()]
    lines.append("__tpi_nounset=${-//[^u]}; set +u")  # The scripts of MKL and of the compilers read unset variables.
    lines += [f". {shlex.quote(str(script))}" for script in sorted(prefix.glob("etc/conda/activate.d/*.sh"))]
    lines.append('[ -z "$__tpi_nounset" ] || set -u')
    return "\n".join(lines) + "\n"
