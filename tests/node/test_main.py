import pytest

from tpi.errors import BadInput
from tpi.node import journal, main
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
    assert [verb for verb in main.COMMANDS if handler_of(verb)] == ["await-uploads"]
