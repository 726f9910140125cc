"""A log's bytes as text."""

import codecs
import io
from collections.abc import Iterable, Iterator


def decoder() -> codecs.IncrementalDecoder:
    """It keeps a character that is cut in two until the rest has come."""
    return codecs.getincrementaldecoder("utf-8")(errors="replace")


def lines_of(pieces: Iterable[bytes]) -> Iterator[str]:
    """Lines without their ends. A carriage return ends one too, or a progress bar would hold back all that it shows."""
    text, begun = io.IncrementalNewlineDecoder(decoder(), translate=True), list[str]()
    for piece in pieces:
        *whole, rest = text.decode(piece).split("\n")
        for line in whole:
            yield "".join([*begun, line])
            begun.clear()
        begun.append(rest)
    if last := "".join(begun) + text.decode(b"", final=True):
        yield last.removesuffix("\n")
