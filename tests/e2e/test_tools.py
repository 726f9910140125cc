"""uv, micromamba and Pythons on the nodes, and the checks of a push."""

import pytest

from tests.support.client import job_file, write_files
from tpi.node.environments import programs


def test_uv_is_on_every_node_and_a_lock_without_a_solution_holds_no_gpu(tpi, project):
    write_files(project, {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["six<1", "six>1"]'})
    before = tpi.json("job", "list")
    assert "No solution found" in tpi("job", "push", job_file(project, ["uv sync"]), status=2).err
    assert len(tpi.json("job", "list")) == len(before)
    versions = tpi.ssh("main", "uv --version; srun uvx --version").splitlines()
    assert [line.split()[:2] for line in versions] == [["uv", programs.UV_VERSION], ["uvx", programs.UV_VERSION]]


@pytest.mark.slow
def test_a_job_gets_a_python_that_its_node_lacks(ada, project):
    refused = ada("job", "push", job_file(project, ["true"], python="3.40"), status=2)
    assert "conda-forge has no 3.40" in refused.err
    commands = ["pip install -q six", "python -c 'import six, sys; print(sys.version_info[1])'", "micromamba --version"]
    printed = ada.output(project, commands, python="3.12", scratch="64MB")  # With `scratch`, it runs in a sandbox.
    assert printed.split()[-2:] == ["12", programs.MICROMAMBA_VERSION]
    write_files(project, {".python-version": "3.12\n", "pyproject.toml": '[project]\nname = "a"\nversion = "1"\n'})
    assert "/tpi-pythons-" in ada.output(project, ["uv run -q python -c 'import sys; print(sys.base_prefix)'"])
