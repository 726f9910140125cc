"""These tests use the real Pulumi engine, containers, sshd and Slurm. A missing part is a failure."""

import pytest

from tests.support.client import in_a_workspace, new_key

# Each of pytest's workers takes the next file when it is free, so with the longest first they end together.
LONGEST = """
    backup
    guests aws upgrade kubernetes aws_state recovery
    growth frameworks resuming storage stopping groups teardown leaving workers soak bare_machines
    lifecycle sandbox install history services status scheduling push running pulumi manual protection bucket_mount
""".split()  # noqa: SIM905


def _place(item):
    name = item.path.stem.removeprefix("test_")
    if "e2e" not in item.path.parts:
        return len(LONGEST) + 1
    return LONGEST.index(name) if name in LONGEST else len(LONGEST)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "e2e" in item.path.parts:
            item.add_marker(pytest.mark.e2e)
    items.sort(key=_place)


@pytest.fixture
def operator(tmp_path):
    """Someone with an empty workspace."""
    client = in_a_workspace(tmp_path / "an operator's home")
    yield client
    client.clean_up()


@pytest.fixture(scope="session")
def tpi(tmp_path_factory):
    """The operator of `main`, a jumphost and two 2xH100 workers that tests share. Its users are ada and bob.

    Like every shared fixture, it is made again after a test has failed: see tests/support/isolation.py.
    """
    client = in_a_workspace(tmp_path_factory.mktemp("main"))
    users = {name: {"keys": [new_key(client.home / name)]} for name in ("ada", "bob")}
    client.edit_stack("main", instance_type="2xH100", nodes=2, users=users)
    try:
        client("cluster", "create", "--no-input", "--name", "main")
        yield client
    finally:
        client.clean_up()


@pytest.fixture
def ada(tpi):
    return tpi.but(TPI_SSH_KEY=tpi.home / "ada")


@pytest.fixture
def bob(tpi):
    return tpi.but(TPI_SSH_KEY=tpi.home / "bob")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def full_cluster(tpi, tmp_path):
    """Holds every GPU of `main`, so that jobs queue. Call it to let them go."""
    jobs = [tpi.push(tmp_path / "blocker", ["echo holding", "sleep 600"]) for _ in range(2)]
    for job in jobs:
        tpi.await_log(job, "holding")

    def release():
        for job in jobs:
            tpi("job", "cancel", job, "--wait")

    yield release
    release()
