"""Replacing the values of secrets in text, and in a stream of bytes wherever that is split."""

import bisect
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar, overload
from urllib.parse import quote, quote_plus

T = TypeVar("T")

MASK = b"***"
SHORTEST = 4  # To mask "1" would spoil the log, and the gaps would give the value away.

_FEW = 16  # Values, which are quicker to look for one by one than through an index.
_WORD = 8  # Bytes of a "Q".
_LONG = 128  # Of a value. Up to this far from a chunk's end, every position is tried as the start of one.


def spellings(value: bytes) -> set[bytes]:
    """How a program may print a value: whole, line by line, or quoted as JSON, Python, a URL or `set -x` has it."""
    value = value.strip()
    if len(value) < SHORTEST:
        return set()
    string = os.fsdecode(value)
    in_code = [json.dumps(string)[1:-1], repr(string)[1:-1], string.replace("'", r"'\''")]
    in_urls = [quote(value), quote(value, safe=""), quote_plus(value)]
    found = {value, *map(os.fsencode, in_code + in_urls), *(line.strip() for line in value.splitlines())}
    return {each for each in found if len(each) >= SHORTEST}


class Masker:
    """Finds and masks a set of values. Every byte of every occurrence goes, and those that overlap become one mask."""

    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self._values = sorted(set(values))
        self._unindexed: list[bytes] = []
        # Wherever a value lies, one of the data's aligned words begins within its first _WORD bytes.
        self._by_word: dict[int, list[bytes]] = defaultdict(list)
        for value in self._values:
            if len(self._values) <= _FEW or len(value) < 2 * _WORD - 1:
                self._unindexed.append(value)
            else:
                for offset in range(_WORD):
                    self._by_word[_words(value[offset : offset + _WORD])[0]].append(value)
        firsts = re.escape(bytes({value[0] for value in self._values}))
        self._first_byte = re.compile(b"[%b]" % firsts if firsts else b"(?!)")

    def __bool__(self) -> bool:
        return bool(self._values)

    def text(self, text: str) -> str:
        if not self:
            return text
        return os.fsdecode(Stream(self).feed(os.fsencode(text), last=True))

    @overload
    def all_in(self, value: str) -> str: ...

    @overload
    def all_in(self, value: T) -> T: ...

    def all_in(self, value: object) -> object:
        """A value of JSON, with its strings masked and its keys as they are."""
        if isinstance(value, dict):
            return {key: self.all_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.all_in(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def search(self, data: bytes) -> tuple[list[tuple[int, int]], int]:
        """The start and end of each occurrence, in order, and the start of one that more data could complete."""
        values = set(self._unindexed)
        if self._by_word:
            values.update(value for word in self._by_word.keys() & _words(data) for value in self._by_word[word])
        spans = sorted((start, start + len(value)) for value in values for start in _starts(value, data))
        return spans, self._unfinished(data, values)

    def _unfinished(self, data: bytes, values: Collection[bytes]) -> int:
        starts = {match.start() for match in self._first_byte.finditer(data, max(0, len(data) - _LONG))}
        for value in values:
            if len(value) > _LONG:
                starts.update(_starts(value[:_LONG], data, max(0, len(data) - len(value))))
        return next((start for start in sorted(starts) if self._begins_a_value(data[start:])), len(data))

    def _begins_a_value(self, tail: bytes) -> bool:
        following = bisect.bisect_right(self._values, tail)
        return following < len(self._values) and self._values[following].startswith(tail)


def _words(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")


def _starts(value: bytes, data: bytes, start: int = 0) -> Iterator[int]:
    while (start := data.find(value, start)) >= 0:
        yield start
        start += 1


class Stream:
    """Masks a stream. It holds bytes back only while they could be the beginning of a value."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._held = masker, b""
        self._covered = 0  # How many of the held bytes the last mask stands for.

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """Take the next bytes, and give those that can be written now."""
        if not self._masker:
            return data
        data, position, pieces = self._held + data, self._covered, list[bytes]()
        spans, unfinished = self._masker.search(data)
        cut = len(data) if last else unfinished
        for start, end in spans:
            if start >= cut:
                break
            if start >= position:
                pieces += [data[position:start], MASK]
            position = max(position, end)
        pieces.append(data[position:cut])
        self._held, self._covered = data[cut:], max(0, position - cut)
        return b"".join(pieces)
