"""Its programs, from conda-forge and Debian. They are only unpacked, so that no service starts on the host."""

import shutil
import tempfile
from pathlib import Path

from tests.support.processes import run
from tpi import paths
from tpi.files import locked
from tpi.tools import system

VERSION = "1.34"
_CONDA = [*(f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")), "coredns", "etcd"]
_DEBIAN = ["containerd", "containernetworking-plugins", "catatonit"]
_ON_THE_HOST = {"ip": "iproute2", "iptables": "iptables", "runc": "runc", "setpriv": "util-linux"}


def install():
    """Gives a folder with conda-forge's `bin` and Debian's `usr`."""
    if lacking := [package for program, package in _ON_THE_HOST.items() if not shutil.which(program)]:
        system.install(lacking, print, "These tests need Debian or Ubuntu.")
    folder = paths.cache() / f"test-kubernetes-{VERSION}"
    with locked(folder.with_name(folder.name + ".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=paths.cache()) as work:
                run("micromamba", "create", "--quiet", "--yes", "-p", f"{work}/all", "-c", "conda-forge", *_CONDA)
                run("apt-get", "--quiet=2", "update", status=None)
                run("apt-get", "download", *_DEBIAN, cwd=work)
                for package in Path(work).glob("*.deb"):
                    run("dpkg", "--extract", package, f"{work}/all")
                Path(work, "all").rename(folder)
    return folder
