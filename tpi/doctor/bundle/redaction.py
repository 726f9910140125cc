"""Removing from text whatever looks like a secret. It would rather remove too much."""

import os
import re
from collections.abc import Iterable, Mapping

MARK = "[redacted]"

_SHORTEST_VALUE = 6  # A shorter one would match ordinary words and numbers.
_SECRET_NAME = r"secret|token|pass(?:word|wd|phrase|\b)|credential|signature|(?:access|api|private|account)[_-]?key"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_NAME}|key|pass|auth|hook|proxy", re.I)
_VALUE = r""""[^"\n]*"?|'[^'\n]*'?|\S+"""

# Of each match, the group `keep` stays.
_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?P<keep>)-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]*-----|\Z)",
        # All of a URL, since a webhook's secret may be in any part of it.
        r"""(?P<keep>\b[a-z][a-z0-9+]{1,15}:(?://|\\/\\/))\S*[^\s"'`.,:;)]""",
        # The parts of a URL that Python's HTTP client quotes in its errors.
        r"(?P<keep>certificate is not valid for |can't contain control characters\. |nonnumeric port: ).*",
        # A proxy's user and password, with no scheme.
        r"""(?P<keep>)(?<![^\s"'=(])[^\s"'=(:]{1,200}:\S{1,200}(?=@[\w\[])""",
        # Command lines, as sudo, Slurm and Python's subprocess report them.
        r"(?P<keep>\b(?:COMMAND|ENV|SubmitLine)=|\bexecve\(\): |\bCommand '(?:\['[\w/.-]*', )?).*",
        r"""(?P<keep>\b(?:authorization|cookie)["']?[:=] ?|\bBearer ).*""",
        rf"""(?P<keep>(?:{_SECRET_NAME}|_proxy)[\w-]{{0,40}}\\?["']?(?: ?= ?|: ?|>))(?:{_VALUE})""",
        rf"(?P<keep>--[\w-]{{0,40}}(?:{_SECRET_NAME})[\w-]{{0,40}} )(?:{_VALUE})",
        # Tokens that say whose they are.
        r"(?P<keep>)\b(?:(?:gh[pousr]|github_pat|hf|npm)_|(?:sk|xox[a-z]|glpat|pul|pypi)-|eyJ)[\w.-]{16,}",
        r"(?P<keep>)\b(?-i:A[KS]IA[A-Z0-9]{16})\b",
    )
]
_LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{20,}")
_PATHS = ("/var/", "/usr/", "/etc/", "/mnt/", "/run/", "/tmp/", "/home/", "/Users/")


def secret_values(environment: Mapping[str, str]) -> list[str]:
    """The values of those variables whose names suggest a secret. One that names a file is only a path."""
    values = (value for name, value in environment.items() if _SECRET_VARIABLE.search(name))
    return [value for value in values if len(value) >= _SHORTEST_VALUE and not os.path.exists(value)]


def redact(text: str, values: Iterable[str] = ()) -> str:
    """`values` are known secrets, which go wherever they are."""
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<keep>{MARK}", text)
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, MARK)
    return _LONG_WORD.sub(lambda word: _unless_random(word[0]), text)


def _unless_random(word: str) -> str:
    """A word without what looks like a key. Paths, UUIDs and jobs' ids are in short parts and in one case, and stay."""
    is_mixed = all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    if is_mixed and not word.startswith(_PATHS):
        return MARK
    return re.sub(r"[A-Za-z0-9+]{20,}", lambda part: part[0] if part[0].isalpha() else MARK, word)
