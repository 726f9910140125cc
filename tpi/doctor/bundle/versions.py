"""The versions of what tpi uses on this machine."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess

from tpi import __version__
from tpi.tools import pulumi

_ANSWER_WITHIN = 20
# None of these asks a server.
_COMMANDS = {
    "OpenSSH": ["ssh", "-V"],
    "Podman": ["podman", "--version"],
    "Docker": ["docker", "--version"],
    "git": ["git", "--version"],
}
_MISSING = "not installed"


def of_this_machine() -> str:
    """A line for each program and library."""
    engine = pulumi.find() or pulumi.on_path()  # One that is too old is worth reporting too.
    versions = {
        "tpi": __version__,
        "Python": f"{platform.python_version()} ({platform.python_implementation()})",
        "OS": _system(),
        "Pulumi": _first_line([str(engine), "version"]) if engine else _MISSING,
        **{name: _first_line(command) for name, command in _COMMANDS.items()},
        **{name: _of_library(name) for name in _libraries()},
    }
    return "".join(f"{name}: {version}\n" for name, version in versions.items())


def _system() -> str:
    try:
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:  # Only Linux has that file.
        name = platform.platform(terse=True)
    return f"{name}, {platform.system()} {platform.release()}, {platform.machine()}"


def _first_line(command: list[str]) -> str:
    if not shutil.which(command[0]):
        return _MISSING
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_WITHIN,
            env={**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"does not run ({type(error).__name__})"
    return (done.stdout or done.stderr).strip().partition("\n")[0]


def _libraries() -> list[str]:
    """Those that tpi or one of its users' extras requires, and the two below them that differ the most."""
    try:
        requirements = importlib.metadata.requires("tpi-clusters") or []
    except importlib.metadata.PackageNotFoundError:  # It runs from a folder of source.
        requirements = []
    names = {re.split(r"[^\w.-]", each)[0] for each in requirements if not re.search(r"extra == .dev.", each)}
    return sorted(names | {"botocore", "grpcio"})


def _of_library(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return _MISSING
