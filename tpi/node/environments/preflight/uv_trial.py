"""Whether a `uv sync` or `uv run` can lock its project. uv is given a copy of the project's TOML files alone."""

import posixpath
import re
import tomllib
from pathlib import Path

from tpi.errors import BadInput
from tpi.node.environments.preflight.bench import UV_UNPARSED, Bench, cause, is_unsolvable
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import PushedFiles, Uncertain
from tpi.node.environments.waiting import Ended

_PLAIN_OPTION = re.compile(
    r"-[qv]+|--(quiet|verbose|locked|frozen|(no-|only-)?dev|all-(extras|groups)|no-default-groups|inexact|exact|active"
    r"|no-install-project|no-editable|no-progress|compile-bytecode|(extra|(no-|only-)?group)(=.*)?)"
)
_WITH_VALUE = ("--extra", "--group", "--no-group", "--only-group")
_PROJECT, _SETTINGS, _LOCK = "pyproject.toml", "uv.toml", "uv.lock"
_OF_BUILDS = {"dependencies", "optional-dependencies", "requires-python"}  # If these are `dynamic`.
_NAMES_A_FILE = re.compile(r"""'(workspace|path|find-links)':|file:|\{root|'(\w+-)*url': (?!'(http|git))""")
_MALFORMED = re.compile(r"^error: Failed to parse:? `?(pyproject\.toml|uv\.lock|uv\.toml)`?\s+cause: TOML", re.M)
_STALE = re.compile(r"^error: The lockfile at .* needs to be updated", re.M)
_OTHER_INDEX = "is no longer configured"


def run(install: Install, bench: Bench) -> None:
    """Raises BadInput if it would fail."""
    options, program = _arguments(install)
    place, path = f"`{install.command}`", posixpath.normpath(f"{install.folder}/{_PROJECT}")
    if not _is_about_its_folder(install, program, bench.files):
        return
    variables = {name: value for name, value in bench.variables.items() if name not in ("UV_LOCKED", "UV_FROZEN")}
    is_locked, is_frozen = (
        f"--{mode}" in options or bench.variables.get(f"UV_{mode.upper()}", "").lower() in ("1", "true")
        for mode in ("locked", "frozen")
    )
    required = (_PROJECT, _LOCK) if is_locked or is_frozen else (_PROJECT,)
    (copy := bench.scratch / "project").mkdir()
    for name in (_PROJECT, _SETTINGS, _LOCK):
        file = f"{install.folder}/{name}"
        if (content := bench.files.require(file, place) if name in required else bench.files.read(file)) is not None:
            (copy / name).write_bytes(content)

    uv = bench.uv(["lock", "--check-exists"], variables, copy)
    if not _MALFORMED.search(uv.output) and not is_frozen:
        uv = _lock(copy, ["--locked"] if is_locked else [], variables, bench)
    if _MALFORMED.search(uv.output):
        advice = "Correct the file"
    elif UV_UNPARSED in uv.output:
        advice = f"Correct that in {path}"
    elif _STALE.search(uv.output):
        advice = "Run `uv lock`"
        if _OTHER_INDEX in uv.output:  # On the user's machine, that alone would change nothing.
            advice = (
                f"The nodes use another index. Name one as the default `[[tool.uv.index]]` in {path}, run `uv lock`"
            )
    elif is_unsolvable(uv):
        advice = f"Change the dependencies in {path}"
    else:
        return
    raise BadInput(
        f"{place} would fail:\n{cause(uv).partition('  hint: To update')[0].rstrip()}\n{advice}, and push again."
    )


def _arguments(install: Install) -> tuple[list[str], str]:
    """uv's own options, and the program that it runs."""
    options, words = list[str](), iter(install.arguments)
    for word in words:
        if install.kind == "uv run" and not word.startswith("-"):
            return options, word
        if not _PLAIN_OPTION.fullmatch(word):
            raise Uncertain
        options.append(word)
        if word in _WITH_VALUE:
            next(words, "")
    if install.kind == "uv run":
        raise Uncertain
    return options, ""


def _is_about_its_folder(install: Install, program: str, files: PushedFiles) -> bool:
    """Rather than about a project or workspace above it, a script with dependencies of its own, or no project."""
    if any(files.read(f"{above}/{name}") for above in Path(install.folder).parents for name in (_PROJECT, _SETTINGS)):
        return False
    if install.kind == "uv sync":
        return True
    if program.endswith((".py", ".pyw")) or "/" in program:
        script = files.read(f"{install.folder}/{program}")
        beside = posixpath.dirname(posixpath.normpath(program))
        if (
            script is None
            or b"# /// script" in script
            or (beside and files.read(f"{install.folder}/{beside}/{_PROJECT}"))
        ):
            return False
    return b"[project]" in (files.read(f"{install.folder}/{_PROJECT}") or b"")


def _lock(copy: Path, options: list[str], variables: dict[str, str], bench: Bench) -> Ended:
    """Raises Uncertain if that takes a build, or other files of the project."""
    document = tomllib.loads((copy / _PROJECT).read_text("utf-8-sig"))
    settings = tomllib.loads((copy / _SETTINGS).read_text("utf-8-sig")) if (copy / _SETTINGS).exists() else {}
    if not isinstance(project := document.get("project"), dict):
        raise Uncertain
    tools, dynamic, dependencies = document.get("tool", {}), project.get("dynamic", []), project.get("dependencies", [])
    read_by_uv = [
        dependencies,
        project.get("optional-dependencies"),
        document.get("dependency-groups"),
        tools.get("uv"),
    ]
    if _NAMES_A_FILE.search(str([read_by_uv, settings])) or not _OF_BUILDS.isdisjoint(dynamic):
        raise Uncertain
    if "poetry" in tools and "dependencies" not in project:
        raise Uncertain
    if "'no-binary" in str([tools.get("uv"), settings]):  # It overrides `--no-build`.
        raise Uncertain
    # uv would leave a requirement that it cannot parse to the project's backend.
    if UV_UNPARSED in (parsed := bench.resolve(dependencies, {"UV_OFFLINE": "1"})).output:
        return parsed
    if "version" in dynamic:
        _fix_version(copy)
    return bench.uv(["lock", *options], variables, copy)


def _fix_version(copy: Path) -> None:
    """Give a project whose version only its build would tell the same one in both of its files."""
    edits = {_PROJECT: (rb"(?m)^[ \t]*dynamic\s*=\s*\[[^\]]*\]", rb'version = "0"')}
    if (copy / _LOCK).exists():
        edits[_LOCK] = (rb'(?m)^(name = "[^"]+"\r?\n)(?=source = \{ \w+ = "\." \})', rb'\1version = "0"\n')
    for name, (pattern, replacement) in edits.items():
        content, count = re.subn(pattern, replacement, (copy / name).read_bytes())
        if count != 1:
            raise Uncertain
        (copy / name).write_bytes(content)
