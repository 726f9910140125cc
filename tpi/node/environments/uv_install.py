"""`uv sync` and `uv pip install`. uv itself says, in a dry run, what either would install now."""

import itertools
import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from tpi.files import read_or_empty, write_atomic
from tpi.formats.installed import LOCAL, Packages, Step
from tpi.node.environments import packages, pip_arguments
from tpi.node.environments.install import Install, Offers, call, digest

_QUIET = re.compile(r"-[qv]+|--quiet|--verbose")
_CHANGE = re.compile(r"^ [-+~] .*", re.M)
_COMPILED = {"UV_COMPILE_BYTECODE": "1"}  # Or each job would compile torch anew, as it imports that.
# The options of `uv run` that choose what it syncs, and those that have no bearing on that.
_SYNC_FLAGS = """--all-extras --no-dev --dev --only-dev --all-groups --no-default-groups --all-packages --locked
    --frozen --no-editable --no-build-isolation --offline --active""".split()  # noqa: SIM905
_SYNC_OPTIONS = "--extra --no-extra --group --no-group --only-group --package --project --python -p".split()  # noqa: SIM905
_RUN_OPTIONS = ("--env-file", "--with", "-w")


class _UvInstall(Install):
    """`command` begins with the real uv."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._refresh: list[str] = []

    def _words(self) -> list[str]:
        return [word.replace(os.getcwd(), ".") for word in self._command[1:] if not _QUIET.fullmatch(word)]

    def changes(self) -> list[str] | None:
        """What it would add and remove, or None if it would fail."""
        command = [word for word in self._command if not _QUIET.fullmatch(word)]
        command += ["--dry-run", "--color=never", *self._refresh]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if done.returncode or "Would " not in done.stderr:
            return None
        return [re.sub(r"(?<!git\+)file://\S+", LOCAL, line) for line in _CHANGE.findall(done.stderr)]

    def offers(self, sources: Collection[str]) -> Offers:
        changes = self.changes()
        return dict.fromkeys(sources, None if changes is None else digest(changes))

    def run(self) -> int:
        return call(*self._command, variables={**_COMPILED, **os.environ})


class UvSync(_UvInstall):
    def __init__(self, command: list[str], project: Path) -> None:
        super().__init__(command)
        locks = [folder / "uv.lock" for folder in (project, *project.parents)]  # A workspace's is at its root.
        self._lock = next(filter(Path.exists, locks), locks[0])
        self._locked = read_or_empty(self._lock)
        if not self._locked and "--offline" not in command:
            self._refresh = ["--refresh"]
        # Not the lock, which an earlier attempt may have written. What it says shows in `changes`.
        self.request = ["uv", self._words(), digest(read_or_empty(project / "pyproject.toml"))]

    def repeat(self, step: Step) -> int:
        self._restore_lock(step)
        return self.run()

    def finish(self, step: Step, *, is_repeat: bool) -> int:
        self._restore_lock(step)
        return call(*self._command)

    def _restore_lock(self, step: Step) -> None:
        if "uv_lock" in step:
            write_atomic(self._lock, step["uv_lock"], durable=False)

    def step(self, added: Packages) -> Step:
        lock = read_or_empty(self._lock)
        return {"added": added} if lock == self._locked else {"added": added, "uv_lock": lock}


class UvPipInstall(_UvInstall):
    def __init__(self, command: list[str], scratch: Path) -> None:
        super().__init__(command)
        self._scratch = scratch
        self._refresh = [] if {"--offline", "--refresh"} & {*command} else ["--refresh"]
        files = [read_or_empty(word) for word in command[3:] if os.path.isfile(word)]
        self._asked = os.path.expandvars(" ".join(command + files))
        self.request = ["uv", self._words(), digest(files)]

    def repeat(self, step: Step) -> int:
        return self._pinned_to(step, _COMPILED)

    def finish(self, step: Step, *, is_repeat: bool) -> int:
        has_projects = any(described.endswith(f" @ {LOCAL}") for described in step["added"].values())
        return self._pinned_to(step, {}) if has_projects else 0

    def _pinned_to(self, step: Step, variables: dict[str, str]) -> int:
        """An override replaces whatever was asked of a package, a git branch too. The pins make up for its extras."""
        pins, overrides = [], []
        for name, described in step["added"].items():
            version, _, origin = described.partition(" @ ")
            if not origin:
                pins.append(f"{name}=={version}\n")
            elif origin.startswith("git+"):
                overrides.append(f"{name} @ {packages.with_login(origin, self._asked)}\n")
        folder = self._scratch
        (folder / "pins.txt").write_text("".join(pins))
        (folder / "overrides.txt").write_text("".join(overrides))
        options = [f"--requirement={folder}/pins.txt"] if pins else []
        options += [f"--override={folder}/overrides.txt"] if overrides else []
        return call(*self._command, *options, variables={**variables, **os.environ})


def project_of(words: list[str]) -> Path | None:
    """The folder of the pyproject.toml that a command with these options would use."""
    start = Path(value_of("--directory", words) or "", value_of("--project", words) or "").resolve()
    return next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), None)


def value_of(option: str, words: list[str]) -> str | None:
    for word, following in itertools.pairwise([*words, ""]):
        if word.partition("=")[0] == option:
            return word.partition("=")[2] or following
    return None


def sync_before(words: list[str]) -> list[str]:
    """The arguments of the `uv sync` that `uv run` makes with these. Raises NotUnderstood."""
    options, rest = ["sync", "--inexact"], list(words)
    while rest and rest[0].startswith("-") and rest[0] not in ("--", "-m", "--module"):
        word = rest.pop(0)
        name, equals, _ = word.partition("=")
        value = [rest.pop(0)] if rest and not equals and name in (*_SYNC_OPTIONS, *_RUN_OPTIONS) else []
        if name in (*_SYNC_FLAGS, *_SYNC_OPTIONS):
            options += [word, *value]
        elif name not in _RUN_OPTIONS and not _QUIET.fullmatch(word):
            raise pip_arguments.NotUnderstood
    is_standalone = rest and rest[0].endswith(".py") and "# /// script" in read_or_empty(rest[0])
    if is_standalone or os.environ.get("UV_NO_SYNC"):
        raise pip_arguments.NotUnderstood
    return options
