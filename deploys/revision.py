"""What this tpi would put on a node. When that changes, nodes are configured again."""

import hashlib
import re
from functools import cache
from pathlib import Path

import tpi
from tpi.errors import BadInput
from tpi.files import hash_file

_PACKAGE = Path(tpi.__file__).parent
_MAIN = """\
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
from tpi.node.main import main

sys.exit(main(sys.argv[1:]))
"""


def _sources(*patterns: str) -> dict[str, str]:
    paths = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return {f"tpi/{path.relative_to(_PACKAGE)}": path.read_text(encoding="utf-8") for path in paths}


@cache
def runtime() -> dict[str, str]:
    """The files of the job runtime, by their paths within it."""
    return {"main.py": _MAIN, **_sources("__init__.py", "errors.py", "files.py", "text.py", "node/**/*.py")}


def digest(files: dict[str, str]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]


@cache
def current() -> dict[str, str]:
    return {"runtime": digest(runtime()), "deploys": digest(_sources("deploys/*.py"))}


def of_team(root: Path, deploys: list[str]) -> list[dict[str, str]]:
    """Each of a team's deploys, with a digest that also covers the files in its folder, if it has its own."""
    revisions = []
    for name in deploys:
        if not (path := root / name).is_file():
            raise BadInput(f"deploys: {name} is not a file in {root}.")
        alone = path.parent in (root, root / "stacks")
        nearby = [path] if alone else [file for file in path.parent.rglob("*") if file.is_file()]
        paths = {str(file.relative_to(root)): file for file in nearby}
        contents = {key: hash_file(file)[1] for key, file in paths.items() if not re.search(r"/(\.|__pycache__)", key)}
        revisions.append({"path": name, "digest": digest(contents)})
    return revisions
