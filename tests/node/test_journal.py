import logging
import syslog

import pytest

from tpi.node import journal


@pytest.fixture
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr(syslog, "syslog", lambda *message: messages.append(message))
    return messages


@pytest.fixture
def log():
    logger = logging.Logger("test")
    logger.addHandler(journal.JournalHandler())
    return logger


def test_a_message_has_its_priority_and_its_traceback(log, sent, capfd):
    log.info("Stopping.")
    log.error("It failed.", exc_info=ValueError("why"))
    assert sent == [(syslog.LOG_INFO, "Stopping."), (syslog.LOG_ERR, "It failed.\nValueError: why")]
    assert capfd.readouterr() == ("", "")


def test_no_message_raises_or_reaches_standard_error(log, sent, capfd):
    log.warning("%s", "a\0\udcff")
    log.warning("%d", "not a number")
    assert sent[0] == (syslog.LOG_WARNING, r"a\0\udcff")
    assert "could not be formatted" in sent[1][1]
    assert capfd.readouterr() == ("", "")


def test_a_warning_is_not_repeated_for_a_while_even_if_it_names_another_temporary_file(log, sent, monkeypatch):
    for now, name in ((0, ".a"), (5, ".b"), (journal.QUIET_FOR + 1, ".c")):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        log.warning("It failed: %s", OSError(28, "Full", name))
    log.warning("It failed: %s", "otherwise")
    assert [message.rpartition(" ")[2] for _, message in sent] == ["'.a'", "'.c'", "otherwise"]
