import pytest

from tpi.errors import TpiError
from tpi.remote import session


def test_a_login_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(session, "GREETED_WITHIN", 0.1)
    with (
        pytest.raises(TpiError, match="did not begin to answer"),
        session.Conversation(["sleep", "600"], {"more than a pipe holds": "x" * (1 << 20)}, None) as conversation,
    ):
        conversation.receive()
