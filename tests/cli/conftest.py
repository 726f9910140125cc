import subprocess

import pytest

from tests.support.repository import new_repository
from tpi import paths
from tpi.files import locked


@pytest.fixture
def repo(tmp_path, monkeypatch):
    return new_repository(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def tools():
    """A folder with actionlint, shellcheck, jq and GitHub's CLI."""
    folder, packages = paths.cache() / "test-actionlint", ["actionlint=1.7", "shellcheck", "jq", "gh"]
    with locked(paths.cache() / "test-actionlint.lock"):
        if not (folder / "bin/gh").exists():
            subprocess.run(["micromamba", "create", "-yq", "-p", folder, "-c", "conda-forge", *packages], check=True)
    return folder / "bin"
