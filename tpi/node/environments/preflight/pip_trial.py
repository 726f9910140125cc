"""Whether a `pip install` can succeed. uv finds a fault quickly, and tells if a build could help. pip has to agree."""

import ast
import functools
import re

from tpi import text
from tpi.errors import BadInput
from tpi.node.environments.pip_arguments import NotUnderstood
from tpi.node.environments.pip_settings import default_index
from tpi.node.environments.preflight import pip_requests
from tpi.node.environments.preflight.bench import PATIENCE, UV_UNPARSED, Bench, cause, is_unsolvable
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pip_requests import Request
from tpi.node.environments.preflight.pushed_files import Uncertain
from tpi.node.environments.waiting import Ended

_TOOLS = ("pip", "setuptools", "wheel", "uv")
_SECTIONS = ("global", "install", ":env:")  # Of pip's settings. The last wins.
_PLAIN_SETTING = re.compile(
    r"(extra-)?index-url|cert|(default-)?timeout|retries|trusted-host|proxy|break-system-packages|(no-)?cache-dir|pre"
    r"|disable-pip-version-check|progress-bar|quiet|root-user-action|no-input|prefer-binary|require-virtualenv"
)
# Even a wheel can depend on an address, which pip would build.
_PIP_THAT_RUNS_NOTHING = """
import runpy, sys
def refuse(event, _):
    if event == "subprocess.Popen":
        raise PermissionError("Nothing is run during a push.")
sys.addaudithook(refuse)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_MALFORMED = re.compile(r"Invalid requirement")
_UNSOLVABLE = re.compile(r"ResolutionImpossible|No matching distribution found|Invalid requirement")
_UNSURE = re.compile(r"Retrying|Could not fetch URL \S+ (?!404)|Nothing is run")


def run(install: Install, bench: Bench) -> None:
    """Raises BadInput if it would fail, and Uncertain if later installs cannot be judged."""
    request = pip_requests.Reader(install, bench.files, bench.own).read()
    if not request.is_known or install.kind != "pip install":
        raise Uncertain
    if any(each.text not in _TOOLS for each in request.requirements):
        _resolve(request, bench)
    # A later install could find what this one has built or taken from another index, or be another version of pip.
    is_pinned = any(each.name in ("pip", "uv") and each.text != each.name for each in request.requirements)
    if request.projects or request.indexes or is_pinned:
        raise Uncertain


def _resolve(request: Request, bench: Bench) -> None:
    main, *others = _indexes(request, bench)
    settings = {"UV_DEFAULT_INDEX": main, "UV_INDEX": " ".join(others)}
    uv = bench.resolve([each.text for each in request.requirements], settings)
    named = {word.rstrip(".") for word in re.findall(r"[\w.-]+", uv.output)}
    if UV_UNPARSED in uv.output:
        quoted = {line.strip() for line in uv.output.splitlines()}
        blamed, advice = [each for each in request.requirements if each.text in quoted], "Correct that"
        agrees = _MALFORMED  # If pip can read it, it may only lack a wheel.
    elif is_unsolvable(uv):
        blamed = [each for each in request.requirements if each.name in named]
        advice, agrees = "Change the requirements or the job's `python`", _UNSOLVABLE
    elif uv.code and "No solution" not in uv.output:  # The next install would wait for the same index.
        raise Uncertain
    else:
        return
    if not blamed or not named.isdisjoint(request.projects):  # No index need have those.
        return
    # If these have no solution then all have none, and pip need not download the others.
    lines = [*(f"{option} {address}" for option, address in request.indexes), *(each.text for each in blamed)]
    (bench.scratch / "blamed").write_text("\n".join(lines), encoding="utf-8-sig")
    # Only with -vv does it say that an index has refused it.
    pip = _pip(bench, "install", "-vv", "--dry-run", "--pre", "--only-binary=:all:", "--no-cache-dir", "-r", "blamed")
    if pip.code and agrees.search(pip.output) and not _UNSURE.search(pip.output):
        listed = text.some(f"{each.text} ({each.place})" for each in blamed)
        raise BadInput(f"pip cannot install {listed}:\n{cause(uv)}\n{advice}, and push again.")


def _indexes(request: Request, bench: Bench) -> list[str]:
    """All that pip would look in, the main one first."""
    options = [*_settings(bench), *request.indexes]
    try:
        mains = [value for option, value in options if option == "--index-url"] or [default_index()]
    except NotUnderstood:
        raise Uncertain from None
    indexes = [
        mains[-1],
        *(each for option, value in options if option == "--extra-index-url" for each in value.split()),
    ]
    if not all(index.startswith(("http://", "https://")) for index in indexes):  # A folder may be a worker's own.
        raise Uncertain
    return indexes


@functools.lru_cache(1)
def _settings(bench: Bench) -> list[tuple[str, str]]:
    """Those of pip's files and variables, as options."""
    if (listed := _pip(bench, "config", "list")).code:
        raise Uncertain
    found = re.findall(r"^(global|install|:env:)\.([^=\n]+)=(.*)$", listed.output, re.M)
    if not all(_PLAIN_SETTING.fullmatch(name) for _, name, _ in found):
        raise Uncertain
    found.sort(key=lambda setting: _SECTIONS.index(setting[0]))
    return [(f"--{name}", ast.literal_eval(value)) for _, name, value in found]


def _pip(bench: Bench, *arguments: str) -> Ended:
    own = {"PIP_TIMEOUT": str(PATIENCE), "PIP_DEFAULT_TIMEOUT": str(PATIENCE), "PIP_RETRIES": "1", "PIP_QUIET": "0"}
    variables = bench.variables | own | {"PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return bench.waiter.run([bench.python, "-I", "-c", _PIP_THAT_RUNS_NOTHING, *arguments], variables, bench.scratch)
