"""A log's bytes as the lines that a terminal would be left showing."""

import re
import threading
from collections import deque
from itertools import accumulate

LONGEST = 4000  # Characters of a line.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-9A-Z])")

_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_AT_ONCE = 1 << 19  # Bytes.


def safe(text: str) -> str:
    """Text fit for a page: control characters are spelled out, as are the bytes of a name that is not UTF-8."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(line: bytes) -> str:
    """A log's line without colours, and of a progress bar only its last state."""
    last = line.rstrip(b"\r").rpartition(b"\r")[2]
    shown = safe(_ESCAPES.sub("", last[: LONGEST * 4].decode(errors="replace")).expandtabs())
    return shown if len(shown) <= LONGEST and len(last) <= LONGEST * 4 else shown[:LONGEST] + "…"


class Lines:
    """A log between the thread that writes it and the page that takes it.

    What comes faster than it is taken is dropped, oldest first.
    """

    def __init__(self, most: int) -> None:
        self._most, self._whole, self._open = most, deque[bytes](maxlen=most), b""
        self._lock, self._has_news = threading.Lock(), False

    def write(self, data: bytes) -> None:
        with self._lock:
            *whole, unended = (self._open + data).split(b"\n")
            self._whole.extend(
                line[-LONGEST * 8 :] if b"\r" in line else line[: LONGEST * 8] for line in whole[-self._most :]
            )
            self._open = unended[max(0, unended.rfind(b"\r", 0, -1)) :][: LONGEST * 8]
            self._has_news = True

    def take(self) -> tuple[list[str], str] | None:
        """The new whole lines, and the one that has not ended."""
        with self._lock:
            if not self._has_news:
                return None
            whole, unended = self._whole, self._open
            self._whole, self._has_news = deque(maxlen=self._most), False
        sizes = accumulate(min(len(line), LONGEST * 4) for line in reversed(whole))
        kept = sum(size <= _AT_ONCE for size in sizes)
        return list(map(plain, list(whole)[len(whole) - kept :])), plain(unended)
