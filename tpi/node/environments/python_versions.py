"""Which version of Python a job's project calls for. Nothing of the project is run."""

import os
import re
import sys
import tomllib
from pathlib import Path

from tpi.formats.job_record import Settings
from tpi.node.environments import command_sources

Version = tuple[int, ...]

FILES = (".python-version", "pyproject.toml", "setup.cfg", "setup.py")  # Those that can call for one.
OWN: Version = sys.version_info[:3]
_MINORS, _PATCHES, _LATEST = range(8, 16), range(30), 99

_REST = r"([^\n;&|]*)"
_UV_VERB = r"(?:sync|run|venv(?:[ \t]+\.venv)?(?![ \t]+[\w./~$\"']))"  # Not the `venv` that has another name.
_UV = re.compile(rf"(?<![\w.-])uv((?:[ \t]+-\S+(?:[ \t]+[^\s-]\S*)??)*)[ \t]+{_UV_VERB}(?![\w-]){_REST}")
_PIP = re.compile(rf"(?<![\w.-])pip[\d.]*[ \t]+install\b{_REST}")
_OWN_PROJECT = re.compile(r"""(?:^|\s)(-\S+\s+)?["']?(\.(?:/[\w./-]*)?)(?:\[[^\]]*\])?["']?(?=\s|$)""")
_TAKES_A_FOLDER = ("-f", "--find-links", "-t", "--target", "--prefix", "--root", "--src", "--cache-dir")
_LEADING_OPTIONS = re.compile(r"(?:[ \t]+-\S+(?:[ \t]+(?!python|\S+\.py\b)[^\s-]\S*)?)*")
_FOLDER_CHANGE = re.compile(r"""\b(?:cd|pushd)[ \t]+["']?([\w./@+-]+)""")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*|\b(?:echo|printf)\b[^\n;&|]*")
_REQUEST = re.compile(r"(?:c?python[@-]?)?(3\.\d+(?:\.\d+)?)(?:-linux-\S+)?")
_CLAUSE = re.compile(r"(~=|===?|!=|[<>]=?)\s*v?(\d{1,4}(?:\.\d{1,4})*)(\.\*)?(?:\.?(?:a|b|rc|dev)\d*)?")
_PYTHON_REQUIRES = re.compile(r"""\bpython_requires\s*=\s*["']?([<>=!~][^"'\n]*)""")


def wanted(spec: Settings, folder: Path) -> str | None:
    """The version for a job whose files are in `folder`, such as "3.12" or "3.12.4". None is the node's own."""
    if spec["python"]:
        return spec["python"]
    shell = shell_text(spec, folder)
    if use := _UV.search(shell):
        options = use[1] + _leading_options(use[2])
        entered = _entered(shell[: use.start()], folder) / _option(options, "--directory")
        project = entered / _option(options, "--project")
        of_all = "".join(each[1] + _leading_options(each[2]) for each in _UV.finditer(shell))
        request = _option(of_all, "--python|-p") or spec["env"].get("UV_PYTHON") or _pin(project, folder)
        return choose(request, _requires(_nearest("pyproject.toml", project, folder).parent))
    projects = [
        _entered(shell[: install.start()], folder) / path
        for install in _PIP.finditer(shell)
        for option, path in _OWN_PROJECT.findall(install[1])
        if option.strip() not in _TAKES_A_FOLDER
    ]
    return choose("", ",".join(filter(None, map(_requires, projects))))


def uv_variables(spec: Settings, folder: Path) -> dict[str, str]:
    """What makes uv keep to the job file's `python`, where the project's `.python-version` has another."""
    if not spec["python"] or not (use := _UV.search(shell := shell_text(spec, folder))):
        return {}
    pin = _pin(_entered(shell[: use.start()], folder), folder)
    return {} if pin in ("", spec["python"]) else {"UV_PYTHON": spec["python"]}


def choose(request: str, requires: str) -> str | None:
    """The version nearest to the node's that suits a `.python-version` and a `requires-python`.

    None if the node's own does, and also if none does or they are not understood: uv or pip will say so.
    """
    if exact := _REQUEST.fullmatch(request):
        request = f"=={exact[1]}" if exact[1].count(".") == 2 else f"=={exact[1]}.*"
    clauses = [_CLAUSE.fullmatch(clause.strip()) for clause in f"{request},{requires}".split(",") if clause.strip()]

    def suits(*version: int) -> bool:
        return all(clause and _allows(clause, version) for clause in clauses)

    if suits(*OWN):
        return None
    for minor in sorted(_MINORS, key=lambda minor: (abs(minor - OWN[1]), -minor)):
        patches, suits_latest = [patch for patch in _PATCHES if suits(3, minor, patch)], suits(3, minor, _LATEST)
        if suits_latest and minor != OWN[1]:
            return f"3.{minor}"
        if patches:
            return f"3.{minor}.{patches[0] if suits_latest else patches[-1]}"
    return None


def _allows(clause: re.Match[str], version: Version) -> bool:
    """As PEP 440 has it, for final releases."""
    operator, given = clause[1], tuple(map(int, clause[2].split(".")))
    bound = (*given, 0, 0)[:3]
    is_equal = version[: len(given)] == given if clause[3] else version == bound
    return {
        "~=": version >= bound and version[: len(given) - 1] == given[:-1],
        "!=": not is_equal,
        "<": version < bound,
        "<=": version <= bound,
        ">": version > bound,
        ">=": version >= bound,
    }.get(operator, is_equal)


def shell_text(spec: Settings, folder: Path) -> str:
    """The job's commands, and then the shell scripts that they name."""
    commands = "\n".join([*spec["commands"], *(role["command"] for role in spec["roles"].values())])
    scripts = command_sources.read([commands], folder, python=False)[1:]  # Their own text lacks the installs.
    whole = "\n".join([commands, *(_read(folder / script.name) for script in scripts)])
    return _COMMENT.sub("", whole.replace("\\\n", " "))


def _leading_options(arguments: str) -> str:
    """Those of uv itself, and not of the program that it runs."""
    match = _LEADING_OPTIONS.match(arguments)
    return match[0] if match else ""


def _option(options: str, names: str) -> str:
    match = re.search(rf"""\s(?:{names})[= \t]+["']?([^\s"']+)""", options)
    return match[1] if match else ""


def _entered(shell: str, folder: Path) -> Path:
    """Where this shell code ends up, as far as that can be read."""
    for name in _FOLDER_CHANGE.findall(shell):
        if os.path.isdir(folder / name):
            folder = Path(os.path.normpath(folder / name))
    return folder


def _nearest(name: str, start: Path, top: Path) -> Path:
    """uv looks for its files in the folders above as well."""
    files = (folder / name for folder in (start, *start.parents) if folder.is_relative_to(top))
    return next(filter(os.path.isfile, files), start / name)


def _pin(project: Path, top: Path) -> str:
    lines = map(str.strip, _read(_nearest(".python-version", project, top)).splitlines())
    pin = next((line for line in lines if line and not line.startswith("#")), "")
    return pin if _REQUEST.fullmatch(pin) or _CLAUSE.match(pin) else ""  # Or it names an environment of pyenv's.


def _requires(project: Path) -> str:
    try:
        match tomllib.loads(_read(project / "pyproject.toml")):
            case {"project": {"requires-python": str(requires)}}:
                return requires
    except (tomllib.TOMLDecodeError, RecursionError):  # The installer will say what is wrong.
        return ""
    found = _PYTHON_REQUIRES.search(_read(project / "setup.cfg") + _read(project / "setup.py"))
    return found[1] if found else ""


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            return opened.read(1 << 20)
    except (OSError, ValueError):
        return ""
