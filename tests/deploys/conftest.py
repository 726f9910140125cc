import pytest
from pyinfra.api.operations import run_ops

from tests.deploys.hosts import LocalShell
from tpi.deploys import execution
from tpi.formats import layout


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "STAMPS", tmp_path / "stamps")
    monkeypatch.setattr("tpi.deploys.drift_report.TPI_NODE", """echo '{"drift": [], "left": []}'; :""")
    shell = LocalShell()
    yield shell
    shell.close()


@pytest.fixture
def run(shell):
    """Runs a deploy in the local shell, and gives its error."""

    def run(deploy, act=run_ops, settings=None):
        shell.commands.clear()
        (error,) = execution._run_phase([deploy], [settings], [shell], act)
        return error

    return run
