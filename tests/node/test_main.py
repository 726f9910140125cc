import gc
import subprocess
import sys

import pytest

from tests.support.client import REPOSITORY
from tpi.errors import BadInput
from tpi.node import commands, journal, main
from tpi.node.rpc.handlers import handler_of
from tpi.node.storage import bucket_uploads


@pytest.fixture(autouse=True)
def served(monkeypatch):
    """The requests that were passed on to be served."""
    verbs = []
    monkeypatch.setattr(journal, "install", lambda: None)
    monkeypatch.setattr(main, "_serve", lambda _, verb: verbs.append(verb))
    return verbs


def test_a_command_gets_its_arguments_and_gives_its_status_or_its_error(monkeypatch, capsys):
    def refuse():
        raise BadInput("No.")

    monkeypatch.setattr(main, "COMMANDS", {"count": lambda *values: len(values), "refuse": refuse})
    assert [main.main(["1", *verb]) for verb in (["count"], ["count", "a", "b", "c"], ["refuse"])] == [0, 3, 2]
    assert capsys.readouterr() == ("", "No.\n")


def test_await_uploads_is_a_command_for_a_shutdown_and_a_request_for_an_operators_stop(monkeypatch, served):
    waited = []
    monkeypatch.setattr(bucket_uploads, "await_all", waited.append)
    main.main(["1", "await-uploads", "30"])
    main.main(["1", "await-uploads"])
    assert (waited, served) == ([30], ["await-uploads"])


def test_no_other_command_hides_a_request():
    assert [verb for verb in commands.COMMANDS if handler_of(verb)] == ["await-uploads"]


def test_the_garbage_collector_runs_again_after_an_import_even_if_that_fails(monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    with pytest.raises(ImportError), commands.loading():
        raise ImportError
    assert gc.isenabled()


def test_a_push_loads_no_other_request():
    code = "import sys; from tpi.node.rpc import handlers; assert handlers.handler_of('push'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=REPOSITORY)
    assert {"tpi.node.rpc.jobs", "tpi.node.jobs.outputs", "tpi.node.metering.usage"}.isdisjoint(loaded.stdout.split())
