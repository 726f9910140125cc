"""tpi installed outside the checkout. These tests fetch tpi's dependencies and NumPy from the package index."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.client import REPOSITORY, Client, git

UV = Path(sys.executable).with_name("uv")


def snapshot(folder):
    """The working tree as a repository of its own, so that what is not committed yet is tested too."""
    for name in git(REPOSITORY, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")[:-1]:
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Snapshot")
    return folder


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_demo_works_when_installed_from(source, tmp_path):
    checkout, venv = snapshot(tmp_path / "checkout"), tmp_path / "venv"
    client = Client(tmp_path / "home", program=venv / "bin/tpi")
    requirement = f"git+file://{checkout}"
    if source == "wheel":
        client.run([UV, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", checkout])
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    client.run([UV, "venv", "--python", sys.executable, venv])
    pins = ["--constraint", REPOSITORY / "requirements-dev.txt"]
    client.run([UV, "pip", "install", "--compile-bytecode", "--python", venv, *pins, requirement])
    shutil.rmtree(checkout)

    try:
        demo = client("demo")
        assert "epoch  60" in demo.out
        (results,) = client.cwd.glob("tpi-demo/runs/*/results.json")
        assert json.loads(results.read_text())["accuracy"] > 0.98
        assert "w0.npy" in zipfile.ZipFile(results.with_name("weights.npz")).namelist()
        nodes = client.json("cluster", "info", "local")["nodes"]
        assert [node["name"] for node in nodes] == ["local-jumphost", "local-0", "local-1"]
        client("cluster", "destroy", "local", "--no-input")
    finally:
        client.clean_up()
