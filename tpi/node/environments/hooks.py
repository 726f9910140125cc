"""Having a job's pip, uv and conda call `tpi-node install`, from wherever in its commands and scripts they are run."""

import shlex
from pathlib import Path

from tpi.node import interpreters
from tpi.node.environments.install import INSTALLING

ACTIVATION = "activation.sh"  # What `conda activate` runs, which each of conda's installs writes anew.

# Python runs this as it starts. A program on the PATH would miss `python -m pip`, and a pip that the job has upgraded.
_IN_PYTHON = f"""\
import os, sys

if "install" in sys.argv and "{INSTALLING}" not in os.environ:
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\\0")[1:-1]]
    start = 2 if words[:2] == ["-m", "pip"] else os.path.basename(words[0]).rstrip("0123456789.") == "pip"
    hook = os.path.join(os.path.dirname(os.path.realpath(sys.prefix)), "hooks", "pip")
    if start and [word for word in words[start:] if word[:1] != "-"][:1] == ["install"] and os.path.exists(hook):
        os.execv(hook, [hook] + words[start:])
"""
# A program cannot change its shell's variables, so conda is a function too, as the real one is.
_CONDA = """() {{ {folder}/bin/conda "$@" || return
case ${{1-}} in activate|create|env|install) . {folder}/{activation}; hash -r;; esac
}}"""


def add_to_python(site_packages: Path) -> None:
    (site_packages / "_tpi_hook.py").write_text(_IN_PYTHON)
    (site_packages / "tpi-hook.pth").write_text("import _tpi_hook\n")


def write(folder: Path, *, conda: bool) -> dict[str, str]:
    """Fill a scratch folder's `hooks`, whose `bin` goes on the PATH. Gives the other variables that they need."""
    (folder / "bin").mkdir(parents=True)
    _write_program(folder / "pip", folder, "pip")
    _write_program(folder / "bin/uv", folder, "uv")
    if not conda:
        return {}
    function = _CONDA.format(folder=folder, activation=ACTIVATION)
    for name in ("conda", "mamba"):
        _write_program(folder / "bin" / name, folder, "conda")
    (folder / ACTIVATION).touch()
    (folder / "bin/activate").write_text(f'{folder}/bin/conda activate "$@" && . {folder}/{ACTIVATION}\n')
    (folder / "etc/profile.d").mkdir(parents=True)
    (folder / "etc/profile.d/conda.sh").write_text(f"conda {function}\n")
    return {f"BASH_FUNC_{name}%%": function for name in ("conda", "mamba")}


def _write_program(path: Path, folder: Path, program: str) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(interpreters.own_command("install", folder.parent, program))} "$@"\n')
    path.chmod(0o755)
