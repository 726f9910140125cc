"""The entry point: its switches, its log, and what it loads."""

import sys

import pytest

from tests.support.client import Client, job_file
from tpi.cli.main import hoist_switches

PROVISIONING = ("pulumi", "pyinfra", "grpc", "gevent", "boto3", "botocore", "tpi.lifecycle", "tpi.components")
LOGGING_COMMAND = """
import logging
from tpi.cli import main
from tpi.spec import schemas

def logged(kind):
    logging.getLogger("tpi.somewhere").warning("a warning\\x1b")
    logging.getLogger("tpi.somewhere").debug("a detail")
    logging.getLogger("botocore").debug("a key")

schemas.schema_for = logged
main.main()
"""


@pytest.fixture
def tpi(tmp_path):
    return Client(tmp_path)


def imported_by(tpi, *arguments, status=0):
    """The names of all the modules that a command loads."""
    lines = tpi.but(PYTHONPROFILEIMPORTTIME=1)(*arguments, status=status).err.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_switches_work_anywhere_before_a_double_dash():
    assert hoist_switches(["ssh", "--no-input", "a", "--", "--debug"]) == ["--no-input", "ssh", "a", "--", "--debug"]


def test_the_log_is_shown_only_with_debug(tpi):
    command = [sys.executable, "-c", LOGGING_COMMAND, "schema", "job"]
    assert tpi.run(command).err == ""
    shown = tpi.run([*command, "--debug"]).err.splitlines()
    assert shown == ["WARNING tpi.somewhere: a warning\\x1b", "DEBUG tpi.somewhere: a detail"]


def test_job_commands_load_nothing_that_provisions(tpi):
    modules = imported_by(tpi, "job", "push", job_file(tpi.cwd, ["true"]), status=1)
    assert "tpi.spec.job" in modules
    assert not modules.intersection(PROVISIONING)
    assert not imported_by(tpi, "job", "list").intersection(PROVISIONING)


def test_a_job_command_for_a_known_cluster_reads_neither_stack_files_nor_state(tpi):
    """Those are loaded only to look for a cluster that is not in the cache."""
    script = "import sys, tpi.cli.job, tpi.api, tpi.jobs.listen, tpi.jobs.pull; print(*sys.modules)"
    modules = set(tpi.run([sys.executable, "-c", script]).out.split())
    assert not modules.intersection([*PROVISIONING, "ruamel.yaml", "tpi.workspace.stacks", "ssl"])


def test_reading_the_state_loads_nothing_that_downloads(tpi):
    assert not imported_by(tpi, "job", "list").intersection(["ssl", "urllib.request", "tarfile", "jmespath"])


@pytest.mark.parametrize("command", ["job list", "cluster create", "storage create"])
def test_help_loads_no_library(tpi, command):
    modules = imported_by(tpi, *command.split(), "--help")
    assert not modules.intersection([*PROVISIONING, "ruamel.yaml", "rich", "tpi.remote"])
