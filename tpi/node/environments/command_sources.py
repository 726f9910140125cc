"""The text of what a command runs: the shell scripts and Python files that it names, and the modules that they import.

Nothing is executed. Only the project's own modules are followed, and not those of installed packages.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MOST_FILES, _MOST_BYTES = 2000, 1 << 20

SHELL_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm", ".sub")
_WORD = re.compile(r"[\w./~@+-]+")
_FOLDER_CHANGE = re.compile(r"\b(?:cd|pushd)[ \t]+[\"']?([\w./~@+-]+)")
_MODULE = re.compile(r"\s-m[ \t]+([\w.]+)")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]{0,2000}|.*)", re.M)
# Usage notes name launchers that the code never starts.
_SHELL_PROSE = re.compile(r"(?:^|(?<=\s))#(?!SBATCH\b).*|\b(?:echo|printf|pip3? install)\b[^\n;&|]*")
_PYTHON_PROSE = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|(?:^|(?<=\s))#[^\n]*', re.S | re.M)


class Source(NamedTuple):
    """A command, or a script that it runs."""

    name: str
    text: str  # Without its comments.
    is_python: bool


def read(commands: list[str], folder: Path, *, python: bool = True, most: int = _MOST_FILES) -> list[Source]:
    """The last command and all that it runs, if bash runs `commands` in `folder`.

    Of the earlier commands, only their changes of folder matter. Without `python`, only shell scripts are read.
    """
    folders = [folder]
    for command in commands[:-1]:
        folders += _entered(command, folders)
    found = [Source("the command", without_prose(commands[-1]), is_python=False)]
    paths, seen = [folder / "command"], set[Path]()
    for source, path in zip(found, paths, strict=True):  # Both grow meanwhile.
        if len(found) >= most:
            break
        if source.is_python:
            named = _imported(source.text, path, folders)
        else:
            folders += _entered(source.text, folders)
            named = _named(source.text, [*reversed(folders), path.parent])
        for file in named:
            if file in seen or len(found) >= most:
                continue
            seen.add(file)
            script = _script(file, folder)
            if script and (python or not script.is_python):
                found.append(script)
                paths.append(file)
                if script.is_python and not source.is_python:  # Python imports from the folder of its script.
                    folders.append(file.parent)
    return found


def without_prose(shell: str) -> str:
    """Shell code without its comments, and without the commands that only print or install."""
    return _SHELL_PROSE.sub("", shell)


def _entered(shell: str, folders: list[Path]) -> list[Path]:
    """The folders that this shell code changes to."""
    entered = [folders[-1]]
    for name in _FOLDER_CHANGE.findall(shell):
        entered.append(entered[-1] / os.path.expanduser(name))
    return list(filter(os.path.isdir, entered[1:]))


def _named(shell: str, folders: list[Path]) -> Iterator[Path]:
    """The files that this shell code mentions."""
    for word in dict.fromkeys(_WORD.findall(shell)):
        # Of "$ROOT/tools/train.py" and "$(dirname $0)/train.py", only the end can be known.
        names = (os.path.expanduser(word), word.partition("/")[2])
        yield from _first_file(folder / name for name in filter(None, names) for folder in folders)
    for module in _MODULE.findall(shell):
        yield from _modules(f"{module}.__main__", folders)


def _imported(python: str, file: Path, folders: list[Path]) -> Iterator[Path]:
    for package, listed in _IMPORT.findall(python):
        level = len(package) - len(package.lstrip("."))
        roots = list(file.parents)[level - 1 : level] if level else folders
        for name in re.findall(r"(?:^|,)[\s(]*([\w.*]+)", listed):
            yield from _modules(f"{package}.{name}", roots)


def _modules(name: str, folders: list[Path]) -> Iterator[Path]:
    """The files that importing this would run."""
    parts = list(filter(None, name.split(".")))
    roots = [root for folder in dict.fromkeys(folders) for root in (folder, folder / "src")]
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        files = _first_file(root / f"{stem}{end}" for root in roots for end in (".py", "/__init__.py"))
        yield from files
        if not files and not any(os.path.isdir(root / stem) for root in roots):
            return


def _first_file(paths: Iterator[Path]) -> list[Path]:
    path = next(filter(os.path.isfile, paths), None)
    return [Path(os.path.normpath(path))] if path else []


def _script(file: Path, folder: Path) -> Source | None:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            first_line = opened.readline(200)
            interpreter = first_line if first_line.startswith("#!") else ""
            is_python = file.suffix == ".py" or "python" in interpreter
            if not (is_python or file.suffix in SHELL_ENDINGS or re.search(r"sh\b", interpreter)):
                return None
            text = first_line + opened.read(_MOST_BYTES)
    except OSError:  # The command will say so, if it needs the file.
        return None
    name = str(file.relative_to(folder) if file.is_relative_to(folder) else file)
    return Source(name, _PYTHON_PROSE.sub("", text) if is_python else without_prose(text), is_python)
