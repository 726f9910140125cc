"""What a folder's own files say of how to install it and how to start it. docs/jobs.md has the order."""

import functools
import os
import re
import shlex
import tomllib
from pathlib import Path

from tpi import text
from tpi.errors import BadInput
from tpi.node.jobs import installed_files, patterns
from tpi.spec.reading import read_text

REQUIREMENTS = "pip install -r requirements.txt"
_EDITABLE = "pip install -e ."
_INSTALLS_ITSELF = re.compile(
    r"""(?m)^[\s-]*["']?(?:-e\s*|--editable[\s=]+)?(?:file:)?\./?(?:\[.*\])?["']?\s*(?:#.*)?$"""
)
_DEEPEST_ENVIRONMENT = 3  # Such as .pixi/envs/default.


class Project:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def config(self) -> str | None:
        return next(filter(self._has, ("config.yaml", "config.yml")), None)

    def start(self) -> str:
        """The command that runs it."""
        if script := next(filter(self._has, ("main.py", "train.py")), None):
            takes_config = self.config() and (script == "main.py" or "--config" in self._glance(script))
            return f"python {script} --config {self.config()}" if takes_config else f"python {script}"
        if len(self._scripts) == 1:
            return shlex.quote(self._scripts[0])
        remedy = "Name a job file, or run `tpi job init` there."
        if self._scripts:
            names = text.some(map(text.path, self._scripts))
            raise BadInput(
                f"{self._folder} has no job file, and its pyproject.toml has several scripts: {names}. {remedy}"
            )
        raise BadInput(
            f"{self._folder} has neither a *.tp.toml nor a main.py, a train.py or a script in pyproject.toml. {remedy}"
        )

    def install(self) -> list[str]:
        """The commands that install what it needs."""
        if self._has("requirements.txt") and self._has("main.py"):
            return [REQUIREMENTS]
        if self._has("uv.lock") and self._has("pyproject.toml"):
            uv_builds_it = self._setting("build-system") or self._setting("tool", "uv", "package")
            return ["uv sync --locked", *([_EDITABLE] if self._starts_by_script() and not uv_builds_it else [])]
        for name in ("environment.yml", "environment.yaml"):
            if re.search(r"(?m)^dependencies\s*:", self._glance(name)):  # Else it may describe a simulator.
                return [f"conda env create -f {name}", *self._itself_besides(name)]
        if self._has("requirements.txt"):
            return [REQUIREMENTS, *self._itself_besides("requirements.txt")]
        if self._is_package():
            return [_EDITABLE]
        # pip installs the dependencies only with the project, and cannot build most folders of loose scripts.
        return ["uv sync"] if self._setting("project", "dependencies") else []

    def _itself_besides(self, listing: str) -> list[str]:
        return [_EDITABLE] if self._is_package() and not _INSTALLS_ITSELF.search(self._glance(listing)) else []

    def _is_package(self) -> bool:
        if re.search(r"\b(setuptools|distutils|skbuild)\b", self._glance("setup.py")):
            return True
        if self._setting("tool", "poetry", "package-mode") is False:
            return False
        if self._setting("build-system"):
            is_named = self._setting("project") or self._setting("tool", "poetry")
            return bool(is_named) or "[metadata]" in self._glance("setup.cfg")
        is_laid_out = self._setting("tool", "setuptools") or any(self._folder.glob("src/*/__init__.py"))
        return bool(self._setting("project") and (is_laid_out or self._starts_by_script()))

    def _starts_by_script(self) -> bool:
        return bool(self._scripts) and not self._has("main.py") and not self._has("train.py")

    @property
    def _scripts(self) -> list[str]:
        table = self._setting("project", "scripts") or self._setting("tool", "poetry", "scripts")
        return list(table) if isinstance(table, dict) else []

    def _setting(self, *keys: str) -> object:
        found: object = self._pyproject
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    @functools.cached_property
    def _pyproject(self) -> dict[str, object]:
        if not self._has("pyproject.toml"):
            return {}
        file = self._folder / "pyproject.toml"
        try:
            return tomllib.loads(read_text(file))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{file}: not valid TOML: {text.printable(str(error))}. Correct it.") from None

    def _has(self, name: str) -> bool:
        return os.path.isfile(self._folder / name)

    def _glance(self, name: str) -> str:
        """A file's text, or '' if there is none to read. It is for other programs to find fault with."""
        try:
            return read_text(self._folder / name) if self._has(name) else ""
        except BadInput:
            return ""


def environments(root: Path, ignore: list[str]) -> list[str]:
    """Patterns for the virtual environments and conda prefixes near the top of a folder that `ignore` leaves in."""
    rules, found, level = patterns.parse(ignore), list[str](), [""]
    if os.path.exists(root / "pyvenv.cfg"):  # After `python -m venv .`, in which `lib` and `bin` may be shared.
        found = ["/pyvenv.cfg", "/lib/python3*/", "/lib64", "/bin/python*", "/bin/pip*", "/bin/[aA]ctivate*"]
        rules += patterns.parse(found)
    for _ in range(_DEEPEST_ENVIRONMENT):
        folders = [path for prefix in level for path in _folders(root, prefix)]
        level = []
        for path in (path for path in folders if not patterns.last_match(rules, path, True)):
            if installed_files.is_only_an_environment(f"{root}/{path}"):
                found.append("/" + re.sub(r"[*?[\\]", r"\\\g<0>", path) + "/")
            else:
                level.append(f"{path}/")
    return found


def _folders(root: Path, prefix: str) -> list[str]:
    try:
        with os.scandir(root / prefix) as entries:
            return sorted(prefix + entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:  # The push says so, if it matters.
        return []
