"""Asking in the background."""

import time

from tpi.dashboard.feeds import Feed
from tpi.errors import TpiError


def ask(feed):
    feed.refresh()
    feed.poll()
    while feed._is_asking:
        time.sleep(0.001)
    return feed.value, feed.message, feed.version


def answering(*answers):
    remaining = iter(answers)

    def fetch():
        if isinstance(answer := next(remaining), Exception):
            raise answer
        return answer

    return Feed(fetch)


def test_an_error_keeps_the_last_value_and_only_news_is_a_new_version():
    feed = answering(1, 1, TpiError("No."), TpiError("No."), 1, TpiError("No."))
    seen = [ask(feed) for _ in range(6)]
    assert seen == [(1, None, 1), (1, None, 1), (1, "No.", 2), (1, "No.", 2), (1, None, 3), (1, "No.", 4)]


def test_a_bug_is_logged_once_however_often_it_is_hit(caplog):
    feed = answering(KeyError("x"), KeyError("x"))
    assert ask(feed) == ask(feed) == (None, "tpi has a bug: KeyError('x'). Its terminal shows where.", 1)
    assert len(caplog.records) == 1
