"""Whether the conda packages of an environment.yml have a solution."""

import posixpath
import re

from tpi.errors import BadInput
from tpi.node.environments import pythons
from tpi.node.environments.preflight.bench import Bench, indented
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import Uncertain

_MALFORMED = re.compile(r"^critical libmamba (?:yaml-cpp: (error at line .*)|(Error parsing version .*))", re.M)
_PIPS_PART = re.compile(rb"^( *)- *pip *:.*\n(?:\1 +.*\n| *#.*\n|\s*\n)*", re.M)
# A channel may be a folder of a worker's, or have a variable in its address.
_ELSEWHERE = re.compile(rb"""file:|\$|^\s*-\s*["']?[./~]""", re.M)


def run(install: Install, bench: Bench) -> None:
    """Raises BadInput if it would fail."""
    name = _file(install.arguments)
    if not name:
        name = "environment.yaml" if bench.files.read(f"{install.folder}/environment.yaml") else "environment.yml"
        name = "environment.yml" if bench.files.read(f"{install.folder}/environment.yml") else name
    if not re.fullmatch(r"[^/:][^:]*(?<!-lock)\.ya?ml", name):
        raise Uncertain
    path = posixpath.normpath(f"{install.folder}/{name}")
    content = bench.files.require(path, f"`{install.command}`").removesuffix(b"\n") + b"\n"
    # The lines keep their numbers.
    content = _PIPS_PART.sub(lambda part: part[1] + b"- pip" + b"\n" * part[0].count(b"\n"), content)
    if _ELSEWHERE.search(content):
        raise Uncertain
    (bench.scratch / "environment.yml").write_bytes(content)
    variables = bench.variables | pythons.private_caches(bench.scratch / "conda")
    solve = ["env", "create", "--yes", "--dry-run", "--file=environment.yml", f"--prefix={bench.scratch}/prefix"]
    lenient = ["--channel=conda-forge", "--channel-priority=disabled", "--no-pin"]
    ended = bench.waiter.run([bench.micromamba(), *solve, *lenient], variables, bench.scratch)
    if malformed := _MALFORMED.search(ended.output):
        raise BadInput(f"{path}: {(malformed[1] or malformed[2]).rstrip('.')}. Correct it, and push again.")
    # A worker has virtual packages, such as __cuda, that the login node lacks.
    if (why := pythons.why_unsolvable(ended)) and not re.search(r"\b__\w", why):
        raise BadInput(f"{path} has no solution:\n{indented(why)}\nChange its dependencies, and push again.")


def _file(arguments: list[str]) -> str:
    """The one that they name, if any."""
    names, words = list[str](), iter(arguments)
    for word in words:
        option, joined, value = word.partition("=")
        if option in ("-f", "--file"):
            names.append(value if joined else next(words, ""))
        elif option in ("-n", "--name", "-p", "--prefix"):
            if not joined:
                next(words, "")
        elif word not in ("-y", "--yes", "-q", "--quiet", "--prune"):
            raise Uncertain
    if len(names) > 1:
        raise Uncertain
    return "".join(names)
