"""What the trials of one push share: a deadline, a scratch folder, and the variables and Python of the job."""

import contextlib
import functools
import re
import time
from collections.abc import Mapping
from pathlib import Path

from tpi.formats import manifest
from tpi.formats.job_record import Settings
from tpi.node.environments import command_sources, programs, python_versions, venvs
from tpi.node.environments.pip_settings import SYSTEM_PIP
from tpi.node.environments.preflight.pushed_files import PushedFiles, Uncertain
from tpi.node.environments.waiting import Ended, Waiter

SECONDS = 15  # For all of it.
PATIENCE = 4  # Seconds for an index to answer.
UV_UNPARSED = "error: Couldn't parse requirement"

_MOST_LINES = 20
# Of the job's variables, those that say where packages are, those that make no difference, and those that might.
_PASSED_ON = re.compile(
    r"PIP_(?!CONFIG_FILE)\w+|UV_(INDEX\w*|DEFAULT_INDEX|EXTRA_INDEX_URL|LOCKED|FROZEN)|CONDA_OVERRIDE_\w+"
    r"|(?i:(https?|all|no)_proxy)"
)
_IRRELEVANT = re.compile(r"UV_(CACHE_DIR|LINK_MODE|HTTP_TIMEOUT|COMPILE_BYTECODE|NO_PROGRESS)|XDG_CACHE_HOME")
_UNFORESEEABLE = re.compile(r"(PIP|UV|CONDA|MAMBA|XDG)_\w+|PATH|PYTHON(PATH|HOME)|HOME|(NET|CONDA|MAMBA)RC")
# It may have failed only for want of a build, a login, or a worker's processor.
_UV_UNSURE = re.compile(
    r"no usable wheels|building .*disabled|authenticat|\b40[13]\b|platform tag|invalid|offline", re.I
)


class Bench:
    """Whatever it is asked raises Uncertain once the time is up, or if the job's variables cannot be matched."""

    def __init__(self, spec: Settings, secrets: Mapping[str, str], files: PushedFiles, scratch: Path) -> None:
        self._spec, self.files, self.scratch = spec, files, scratch
        self.own = {name: value for name, value in spec["env"].items() if "$" not in value} | dict(secrets)
        self.own = {name: value for name, value in self.own.items() if name not in spec["sweep"]}
        self._deadline = time.monotonic() + SECONDS
        self.waiter = Waiter("checking", self._check_time)

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        """The node's, and those of the job that tell an installer where to look."""
        for name in (*self.own, *self._spec["env"], *self._spec["sweep"]):
            if _PASSED_ON.fullmatch(name):
                if name not in self.own:
                    raise Uncertain
            elif _UNFORESEEABLE.fullmatch(name) and not _IRRELEVANT.fullmatch(name):
                raise Uncertain
        passed_on = {name: value for name, value in self.own.items() if _PASSED_ON.fullmatch(name)}
        return programs.node_variables() | passed_on | {"TMPDIR": str(self.scratch)}

    @functools.cached_property
    def python(self) -> Path:
        """That of an environment like the job's."""
        venvs.create(self.scratch / "venv", self._spec["python"] or self._wanted_python(), self._check_time)
        (note,) = self.scratch.glob("venv/lib/*/site-packages/tpi-seed.pth")
        if not Path(note.read_text().partition("\n")[0]).exists():  # Only workers unpack pip for the system's Python.
            note.with_name("pip").symlink_to(SYSTEM_PIP)
        return self.scratch / "venv/bin/python"

    def micromamba(self) -> Path:
        return programs.micromamba(self._check_time, PATIENCE)

    def uv(self, arguments: list[str], variables: Mapping[str, str], folder: Path) -> Ended:
        """Its cache is new, so that what has just been published is found."""
        own = {"UV_CACHE_DIR": str(self.scratch / "cache"), "UV_PYTHON_DOWNLOADS": "never", "UV_HTTP_RETRIES": "0"}
        own |= dict.fromkeys(("UV_HTTP_TIMEOUT", "UV_HTTP_CONNECT_TIMEOUT"), str(PATIENCE))
        own |= {"UV_NO_WRAP": "1", "NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0"}
        uv = programs.uv(self._check_time, PATIENCE)
        # `--no-build` still builds the project itself, unless its environment has no backend to do that with.
        unbuilt = ["--no-build", "--no-build-isolation"]
        return self.waiter.run([uv, *arguments, *unbuilt, f"--python={self.python}"], {**variables, **own}, folder)

    def resolve(self, requirements: list[str], settings: Mapping[str, str]) -> Ended:
        """With none of uv's settings but these, and as leniently as pip could be."""
        (self.scratch / "requirements").write_text("\n".join(requirements), encoding="utf-8")
        variables = {name: value for name, value in self.variables.items() if not name.startswith("UV_")}
        lenient = ["--no-config", "--prerelease=allow", "--index-strategy=unsafe-best-match"]
        return self.uv(["pip", "compile", "--quiet", *lenient, "requirements"], {**variables, **settings}, self.scratch)

    def _check_time(self, _doing: str) -> None:
        if time.monotonic() > self._deadline:
            raise Uncertain

    def _wanted_python(self) -> str | None:
        """From a copy of those files that could tell."""
        for name in (".python-version", "pyproject.toml"):  # A change to these calls for another check.
            with contextlib.suppress(Uncertain):
                self.files.read(name)
        entries = manifest.read(self.files.manifest_file)
        if not any(entry.path.rpartition("/")[2] in python_versions.FILES for entry in entries):
            return None
        listing, copy = self.scratch / "manifest", self.scratch / "copy"
        with listing.open("w") as file:
            for entry in manifest.read(self.files.manifest_file):
                if not entry.is_file or _may_tell_version(entry):
                    file.write(entry.to_line())
        self.files.cache.check_out(listing, copy)
        return python_versions.wanted(self._spec, copy)


def _may_tell_version(entry: manifest.Entry) -> bool:
    path = Path(entry.path)
    is_script = entry.kind == manifest.PROGRAM or path.suffix in ("", *command_sources.SHELL_ENDINGS)
    return entry.size < 1 << 20 and ".git" not in path.parts and (is_script or path.name in python_versions.FILES)


def is_unsolvable(uv: Ended) -> bool:
    return "error: No solution found" in uv.output and not _UV_UNSURE.search(uv.output)


def cause(uv: Ended) -> str:
    """What uv says of an error."""
    said = uv.output.partition("error: ")[2]
    return indented(re.sub(r" in `requirements` at position \d+", "", said))  # That file is the trial's own.


def indented(explanation: str) -> str:
    """Its lines are never cut, which could leave a part of a secret unmasked."""
    lines = [f"  {line.rstrip()}" for line in explanation.splitlines() if line.strip()]
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 2], "  …", lines[-1]])
