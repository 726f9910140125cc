import concurrent.futures
import hashlib
import io
import os
import subprocess
import tarfile
import zipfile

import pytest

from tests.support import tools
from tests.support.client import write_files
from tpi.deploys import assets
from tpi.errors import TpiError
from tpi.node.environments import programs

MACHINE = os.uname().machine
WHEEL = f"uv/uv-{programs.UV_VERSION}-py3-none-any.whl"
PACKAGE = f"conda-forge/linux-{MACHINE.removeprefix('x86_')}/micromamba-{programs.MICROMAMBA_VERSION}-0.tar.bz2"
PROGRAM = b'#!/bin/sh\necho "${0##*/}" "$@"\n'


def small_wheel():
    content, info = io.BytesIO(), f"uv-{programs.UV_VERSION}"
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(f"{info}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: uv\nVersion: {info[3:]}\n")
        wheel.writestr(f"{info}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        for name in ("uv", "uvx"):
            wheel.writestr(f"{info}.data/scripts/{name}", PROGRAM)
    return content.getvalue()


def small_package():
    content, member = io.BytesIO(), tarfile.TarInfo("bin/micromamba")
    member.size = len(PROGRAM)
    with tarfile.open(fileobj=content, mode="w:bz2") as package:
        package.addfile(member, io.BytesIO(PROGRAM))
    return content.getvalue()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """It has small programs in place of the real ones, and they are what is pinned."""
    home = tools.new_node(tmp_path, monkeypatch, has_programs=False)
    with tools.mirror(tmp_path / "mirror") as mirror:
        write_files(mirror.folder, {WHEEL: small_wheel(), PACKAGE: small_package()})
        for digests, path in ((programs._UV, WHEEL), (programs._MICROMAMBA, PACKAGE)):
            monkeypatch.setitem(digests, MACHINE, hashlib.sha256((mirror.folder / path).read_bytes()).hexdigest())
        url = mirror.url.replace("//", "//ada:hunter2@")
        settings = {".condarc": f"\ufeffchannel_alias: '{url}/'\r\n", ".pip/pip.conf": f"[global]\nindex-url={url}"}
        write_files(home, settings)
        yield mirror


@pytest.mark.parametrize(("name", "path"), [("uv", WHEEL), ("micromamba", PACKAGE)])
def test_a_program_is_fetched_once_from_the_sites_mirror(mirror, name, path):
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        (program,) = set(pool.map(lambda _: getattr(programs, name)(), range(20)))
    assert subprocess.check_output([program, "a"], text=True) == f"{name} a\n"
    assert mirror.requests.count(f"/{path}") == 1


def test_an_index_that_a_job_chose_does_not_keep_uv_from_it(mirror, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{mirror.url}/only-torch")
    monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "1")
    assert programs.uv().with_name("uvx").read_bytes() == PROGRAM


@pytest.mark.parametrize(("name", "path"), [("uv", WHEEL), ("micromamba", PACKAGE)])
def test_other_bytes_than_those_pinned_are_never_kept(mirror, name, path):
    with (mirror.folder / path).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(TpiError, match=f"{name} .* could not be fetched: .* has the SHA-256"):
        getattr(programs, name)()
    assert [each.suffix for each in (programs.home() / programs.IN_HOME).iterdir()] == [".lock"]


@pytest.mark.parametrize(("name", "path", "remedy"), [("uv", WHEEL, "index-url"), ("micromamba", PACKAGE, "alias")])
def test_a_program_that_cannot_be_had_is_an_error_with_the_remedy(mirror, name, path, remedy):
    (mirror.folder / path).unlink()
    with pytest.raises(TpiError, match=f"could not be fetched: .*{remedy}") as raised:
        getattr(programs, name)()
    assert "hunter2" not in str(raised.value)


def test_the_launcher_asks_tpi_only_until_the_program_is_there(mirror, tmp_path):
    other = write_files(tmp_path, {"other": PROGRAM, "tpi-node": f"echo {tmp_path}/other"}) / "other"
    versions = {"UV_VERSION": programs.UV_VERSION, "MICROMAMBA_VERSION": programs.MICROMAMBA_VERSION}
    launcher = assets.shell("runtime/launcher.sh", IN_HOME=programs.IN_HOME, TPI_NODE="sh tpi-node", **versions)
    other.chmod(0o755)
    write_files(tmp_path, dict.fromkeys(programs.NAMES, launcher))

    def launched():
        variables = {"HOME": str(programs.home()), "PATH": os.defpath}
        commands = (["sh", name, "a  b"] for name in programs.NAMES)
        return [subprocess.check_output(command, cwd=tmp_path, env=variables, text=True) for command in commands]

    assert launched() == ["other a  b\n"] * 3
    programs.uv(), programs.micromamba()
    assert launched() == ["uv a  b\n", "uvx a  b\n", "micromamba a  b\n"]


def test_a_machines_own_program_gets_no_launcher(tmp_path):
    (tmp_path / "owned").touch(0o755)
    lacking = assets.shell("runtime/lacking-programs.sh", NAMES="owned lacked", SYSTEM_PATH=tmp_path)
    assert subprocess.check_output(["sh", "-c", lacking], text=True) == "lacked\n"
