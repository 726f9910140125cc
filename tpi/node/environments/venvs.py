"""A job's virtual environment, made without running any program."""

import types
import venv
from pathlib import Path

from tpi.files import read_or_empty
from tpi.formats import layout
from tpi.node.environments import pythons
from tpi.node.environments.waiting import CheckStop

_PIP = "#!{python}\nimport sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"


def create(folder: Path, version: str | None, check_stop: CheckStop) -> None:
    """Make an empty environment of this version of Python, which is installed first if the node lacks it."""
    python, scripts = pythons.provide(version, check_stop), folder / "bin"
    packages = folder / f"lib/python{python.minor}/site-packages"
    for each in (packages, scripts, folder / "include"):
        each.mkdir(parents=True)
    (folder / "lib64").symlink_to("lib")
    (folder / "pyvenv.cfg").write_text(
        f"home = {python.executable.parent}\ninclude-system-site-packages = false\n"
        f"version = {python.version}\nexecutable = {python.executable}\n"
    )
    for ending in ("", "3", python.minor):
        (scripts / f"python{ending}").symlink_to(python.executable)
        (scripts / f"pip{ending}").write_text(_PIP.format(python=scripts / "python"))
        (scripts / f"pip{ending}").chmod(0o755)
    names = {"env_dir": str(folder), "env_name": folder.name, "prompt": f"({folder.name}) "}
    names |= {"bin_path": str(scripts), "bin_name": "bin", "env_exe": str(scripts / "python")}
    venv.EnvBuilder().setup_scripts(types.SimpleNamespace(**names))  # `activate` and its like.

    # Installing pip takes seconds, so the environment refers to an unpacked copy instead.
    # What the job installs comes earlier on the path, a newer pip included.
    # From 3.12, `import distutils` works only by setuptools' own line.
    distutils = "" if python.seed == layout.SEED else read_or_empty(python.seed / "distutils-precedence.pth")
    (packages / "tpi-seed.pth").write_text(f"{python.seed}\n{distutils}")


def with_base(path: str, folder: Path) -> str:
    """A PATH that ends with the Python of this environment. uv makes no further one from a virtual environment's."""
    base = str((folder / "bin/python").resolve().parent)
    return path if base in path.split(":") else f"{path}:{base}"
