"""Installing Pulumi's release, from a server on loopback that has the release's layout."""

import functools
import hashlib
import http.server
import io
import platform
import sys
import tarfile
import threading

import pytest

from tests.support.client import write_files
from tpi.errors import TpiError
from tpi.tools import pulumi, pulumi_install

ARCHIVE = f"v{pulumi.VERSION}/pulumi-v{pulumi.VERSION}-{sys.platform}-arm64.tar.gz"


@pytest.fixture
def releases(tmp_path, monkeypatch):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name in ("pulumi/pulumi", "pulumi/pulumi-language-python"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    sums = f"{'0' * 64}  other.zip\n{hashlib.sha256(buffer.getvalue()).hexdigest()}  {ARCHIVE.split('/')[1]}\n"
    files = {ARCHIVE: buffer.getvalue(), f"v{pulumi.VERSION}/pulumi-{pulumi.VERSION}-checksums.txt": sums}
    folder = write_files(tmp_path / "releases", files)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(platform, "machine", lambda: "aarch64")
        monkeypatch.setenv("TPI_PULUMI_RELEASES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TPI_FROM_SOURCE")
        yield folder
        server.shutdown()


def test_the_release_is_installed_once(releases):
    said = []
    engine = pulumi_install.ensure(said.append)
    assert sorted(path.name for path in engine.parent.iterdir()) == ["pulumi", "pulumi-language-python"]
    assert pulumi_install.ensure(said.append) == engine
    assert len(said) == 1


def test_a_release_with_a_wrong_checksum_is_not_installed(releases):
    with (releases / ARCHIVE).open("ab") as file:
        file.write(b"x")
    with pytest.raises(TpiError, match="does not match its published checksum"):
        pulumi_install.ensure(print)
    assert pulumi.find() is None


def test_with_neither_a_release_nor_go_the_remedy_is_named(releases):
    (releases / ARCHIVE).unlink()
    with pytest.raises(TpiError, match="Install Pulumi or Go"):
        pulumi_install.ensure(print)


@pytest.mark.parametrize(("version", "used"), [("v3.300.1", True), ("v3.50.0", False)])
def test_a_pulumi_on_path_is_used_if_it_is_recent(releases, tmp_path, version, used):
    write_files(tmp_path / "bin", {"pulumi": f"#!/bin/sh\necho {version}\n", "pulumi-language-python": ""})
    (tmp_path / "bin/pulumi").chmod(0o755)
    assert (pulumi_install.ensure(print) == tmp_path / "bin/pulumi") == used
