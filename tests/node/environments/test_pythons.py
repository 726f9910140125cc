"""With conda-forge's real builds."""

import concurrent.futures
import contextlib
import os
import platform
import subprocess
import sys

import pytest

from tests.support import tools
from tests.support.client import wheel, write_files
from tpi.errors import BadInput, TpiError
from tpi.node import interpreters
from tpi.node.environments import programs, pythons, venvs
from tpi.node.environments.waiting import never_stop

EXTENSION = {
    "setup.py": "from setuptools import *\nsetup(name='c', ext_modules=[Extension('c', ['c.c'], libraries=['m'])])",
    "c.c": '#include <Python.h>\nstatic PyModuleDef c = {PyModuleDef_HEAD_INIT, "c", "built"};\n'
    "PyMODINIT_FUNC PyInit_c(void) { return PyModule_Create(&c); }\n",
    "tiny-1.0-py3-none-any.whl": wheel(),
}
TRUSTED = "import ssl; print(ssl.create_default_context().cert_store_stats())"


class Canceled(Exception):
    pass


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreters, "SYSTEM_PATH", str(tmp_path))
    with contextlib.ExitStack() as in_use:
        monkeypatch.setattr(pythons, "_in_use", in_use)
        yield tools.new_node(tmp_path, monkeypatch)


def inside(venv, shell):
    """What this prints in an activated environment."""
    command = ["bash", "-ec", f". {venv}/bin/activate; {shell}"]
    variables = {"PATH": os.defpath, "HOME": str(programs.home()), "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    return subprocess.check_output(command, cwd=venv.parent, env=variables, text=True).strip()


def require_usable(venv, version):
    write_files(venv.parent, EXTENSION)
    assert inside(venv, "python -V").startswith(f"Python {version}")
    assert inside(venv, "pip install -q *.whl; tiny; pip freeze | grep -c ^tiny") == "tiny works\n1"
    built = "python setup.py -q build_ext -i; python -c 'import c, distutils; print(c.__doc__)'"
    assert inside(venv, built) == "built"
    assert inside(venv, f"python -c '{TRUSTED}'") == inside(venv, f"{sys.executable} -c '{TRUSTED}'")
    project = {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\n', ".python-version": version}
    write_files(venv.parent, project | {f"{venv.name}/kept": ""})
    inside(venv, f"UV_PROJECT_ENVIRONMENT={venv} {programs.uv()} sync -q; test -e {venv}/kept")
    inside(venv, f"PATH={venvs.with_base(os.defpath, venv)} {programs.uv()} venv -q another")


def test_the_nodes_own_needs_no_install(tmp_path):
    venvs.create(tmp_path / "venv", None, lambda doing: pytest.fail(doing))
    printed = inside(tmp_path / "venv", "python -V; pip -V >/dev/null; python -c 'import sys; print(sys.prefix)'")
    assert printed == f"Python {platform.python_version()}\n{tmp_path}/venv"


def test_a_python_from_a_canceled_install_to_its_removal(tmp_path, monkeypatch):
    folder, downloads, download = tmp_path / f"disk/tpi-pythons-{os.getuid()}/3.12", [], pythons._download

    def cancel(doing):
        assert doing == "installing Python 3.12"
        if any(folder.glob("downloads/*")):
            raise Canceled

    with pytest.raises(Canceled):
        venvs.create(tmp_path / "venv", "3.12", cancel)
    assert not folder.exists()
    write_files(folder, {"prefix/bin/python3": "Half of it, as a killed job leaves it."})

    monkeypatch.setattr(pythons, "_download", lambda *arguments: downloads.append(download(*arguments)))
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda job: venvs.create(tmp_path / f"{job}/venv", "3.12", never_stop), range(20)))
    assert len(downloads) == 1
    require_usable(tmp_path / "0/venv", "3.12")
    assert inside(tmp_path / "19/venv", "pip list --format=freeze | cut -d= -f1") == "pip\nsetuptools"
    writable = ["find", folder, "-mindepth", "1", "-name", "__pycache__", "-prune", "-o", "!", "-type", "l"]
    assert subprocess.check_output([*writable, "-perm", "/222", "-print"]) == b""

    pythons.tidy(0)
    assert folder.exists()  # It is in use.
    pythons._in_use.close()
    pythons.tidy(3600)
    assert folder.exists()
    pythons.tidy(0)
    assert not folder.exists()


def test_a_version_that_does_not_exist_is_told_from_a_channel_that_fails(tmp_path, home):
    with tools.mirror(tmp_path / "mirror") as mirror:
        write_files(home, {".condarc": f"channel_alias: {mirror.url}"})
        with pytest.raises(TpiError, match=r"could not be installed from conda-forge: .*channel_alias"):
            venvs.create(tmp_path / "venv", "3.40", never_stop)
        subdirs = ("noarch", "linux-64", "linux-aarch64")
        write_files(mirror.folder, {f"conda-forge/{subdir}/repodata.json": '{"packages": {}}' for subdir in subdirs})
        with pytest.raises(BadInput, match=r"conda-forge has no 3\.40"):
            venvs.create(tmp_path / "venv", "3.40", never_stop)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11.9", "3.13", "3.14"])
def test_each_version_is_usable(tmp_path, version):
    venvs.create(tmp_path / "job/venv", version, never_stop)
    require_usable(tmp_path / "job/venv", version)


@pytest.mark.slow
def test_a_patch_that_conda_forge_passed_over_gives_the_latest(tmp_path):
    assert pythons.provide("3.13.4", never_stop).minor == "3.13"


@pytest.mark.slow
def test_another_python_of_the_nodes_is_used_as_it_is(tmp_path, monkeypatch):
    (tmp_path / "python3.9").symlink_to(sys.executable)
    monkeypatch.setattr(pythons, "_download", None)
    venvs.create(tmp_path / "venv", "3.9", never_stop)
    assert "/3.9/seed/pip " in inside(tmp_path / "venv", "pip -V")
