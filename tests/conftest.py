import os

import pytest
from hypothesis import settings

from tests.support.client import OFFLINE, is_personal

pytest_plugins = ["tests.support.isolation"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak-jobs", type=int, default=24, help="Acknowledged pushes in the soak test.")
    parser.addoption("--soak-seed", type=int, default=1, help="Chooses the soak test's jobs and faults.")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test sees the developer's keys, state or workspace."""
    for name in filter(is_personal, list(os.environ)):
        monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TPI_HOME", str(home / "tpi"))
    monkeypatch.setenv("PULUMI_HOME", str(home / "pulumi"))
    monkeypatch.chdir(home)
