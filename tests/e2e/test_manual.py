"""The manual's commands, run as they are written. Those for other providers are only parsed, in tests/docs."""

import os
import textwrap

import pytest

from tests.support.client import REPOSITORY, TPI, Client, git, write_files
from tests.support.manual import blocks

pytestmark = pytest.mark.slow


@pytest.fixture
def reader(tmp_path):
    """Has tpi on PATH, and says yes to its questions."""
    write_files(tmp_path, {"bin/tpi": f'#!/bin/sh\nexec "{TPI}" --no-input "$@"\n'})
    (tmp_path / "bin/tpi").chmod(0o755)
    client = Client(tmp_path / "home", PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    yield client
    client.clean_up()


def types(reader, *scripts):
    return reader.run(["bash", "-euc", "\n".join(scripts)]).out


def test_the_quick_start_and_storage(reader):
    *start, end = blocks("docs/quickstart.md", "sh")
    assert "has GPUs 0,1\n" in types(reader, *start)
    reader = reader.but(cwd=reader.home / "gpu")
    assert "has GPUs 0,1" in (reader.cwd / "hello/result.txt").read_text()

    write_files(reader.cwd, {"imagenet/a": "picture"})
    types(reader, *blocks("docs/storage.md", "sh"))
    assert reader.ssh("dev", "find /mnt/shared-data -name a -exec cat {} +") == "picture"
    types(reader, end)
    assert reader.json("cluster", "list") == []


def test_the_readme_and_a_deploy_of_ones_own(reader):
    reader("init")
    (reader.cwd / "examples").symlink_to(REPOSITORY / "examples")
    stack, script = blocks("README.md", "yaml")[0], blocks("README.md", "sh")[1]
    deploy = blocks("docs/stacks.md", "python")[0]
    stack += textwrap.indent("deploys: [site/motd.py]\n", "    ")
    write_files(reader.cwd, {"stacks/Pulumi.dev.yaml": stack, "site/motd.py": deploy, "site/motd": "Welcome"})
    assert "epoch  60" in types(reader, script)
    assert reader.ssh("dev", "cat /etc/motd") == "Welcome"


def test_many_clusters_at_once(reader):
    reader("init")
    types(reader, *blocks("docs/clusters.md", "sh"))
    statuses = {cluster["id"]: cluster["status"] for cluster in reader.json("cluster", "list", "--all")}
    assert statuses == {f"eval-{number}": "DESTROYED" for number in range(1, 5)}


def test_a_review(reader):
    git(reader.cwd, "init", "--initial-branch=main")
    reader("init")
    reader("cluster", "create", "8xH200", "-n", "2", "--name", "train", "--no-apply")
    git(reader.cwd, "add", "stacks", "Pulumi.yaml")
    git(reader.cwd, "commit", "-m", "Add train")
    assert "train-2, train-3 are added" in types(reader, blocks("docs/review.md", "sh")[0])
