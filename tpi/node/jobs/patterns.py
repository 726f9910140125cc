"""gitignore patterns, for `ignore` on the client and `outputs` on the nodes.

As in git, matching is on bytes and is case-sensitive.
"""

import os
import re
import string
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_GRAPH = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPH,
    "lower": string.ascii_lowercase,
    "print": _GRAPH + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_NEVER = "(?!)"
_LONGEST_MEMBER = 64  # Of a set, such as [:xdigit:].


class Rule(NamedTuple):
    """One pattern."""

    text: str
    regex: re.Pattern[bytes]
    negated: bool
    folders_only: bool
    anchored: bool  # Matches a path from `base`, rather than a name at any depth.
    base: int  # Length of the path of the folder whose .gitignore this is from, with its slash.

    def matches(self, path: bytes, is_folder: bool) -> bool:
        if self.folders_only and not is_folder:
            return False
        return bool(self.regex.fullmatch(path, self.base if self.anchored else path.rfind(b"/") + 1))


def parse(lines: Iterable[str], base: str = "") -> list[Rule]:
    """The rules in these lines, which apply below `base`: '' or a folder's path with a trailing slash."""
    rules = []
    for line in lines:
        pattern = os.fsencode(line).decode("latin-1")
        trimmed = pattern.rstrip(" ")
        escaped_space = trimmed != pattern and (len(trimmed) - len(trimmed.rstrip("\\"))) % 2
        pattern = trimmed + " " if escaped_space else trimmed
        if not pattern or pattern.startswith("#"):
            continue
        negated, folders_only = pattern.startswith("!"), pattern.endswith("/")
        pattern = pattern.removeprefix("!").removesuffix("/")
        regex = re.compile(_translate(pattern.removeprefix("/")).encode("latin-1"), re.S)
        rules.append(Rule(line, regex, negated, folders_only, "/" in pattern, len(os.fsencode(base))))
    return rules


def last_match(rules: Sequence[Rule], path: str, is_folder: bool) -> Rule | None:
    """The rule that decides about this path itself, whatever was decided about its parents."""
    encoded = os.fsencode(path)
    for rule in reversed(rules):
        if rule.matches(encoded, is_folder):
            return rule
    return None


def united(rules: Sequence[Rule]) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """One expression for all the names that these rules match, and one for all the paths.

    Most files match neither, which is many times quicker to find out this way than rule by rule.
    """
    names = [rule.regex.pattern for rule in rules if not rule.anchored]
    paths = [b".{%d}%b" % (rule.base, rule.regex.pattern) for rule in rules if rule.anchored]
    return re.compile(b"|".join(names), re.S), re.compile(b"|".join(paths), re.S)


def _translate(pattern: str) -> str:
    # Each segment is the runs of fixed-width pieces between its stars.
    segments, position = [[""]], 0
    while position < len(pattern):
        char, position = pattern[position], position + 1
        runs = segments[-1]
        if char == "*":
            runs.append("")
        elif char == "?":
            runs[-1] += "[^/]"
        elif char == "[":
            piece, position = _bracket(pattern, position)
            runs[-1] += piece
        else:
            if char == "\\":
                char, position = pattern[position : position + 1], position + 1
            if char == "/":
                segments.append([""])
            else:
                runs[-1] += re.escape(char) if char else _NEVER

    # Atomic groups keep a pattern of many * or ** from taking exponential time: the earliest match is as good as any.
    stretches = [""]  # Of the segments between one ** and the next.
    for index, runs in enumerate(segments):
        last = index == len(segments) - 1
        if len(runs) > 2 and not any(runs):
            stretches.append(".+" if last else "")
        else:
            stretches[-1] += runs[0] + "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
            stretches[-1] += (f"[^/]*{runs[-1]}" if len(runs) > 1 else "") + ("" if last else "/")
    middle = "".join(f"(?>(?:[^/]+/)*?{stretch})" for stretch in stretches[1:-1])
    return stretches[0] + middle + (f"(?:[^/]+/)*{stretches[-1]}" if len(stretches) > 1 else "")


def _bracket(pattern: str, position: int) -> tuple[str, int]:
    """The set that starts at `position`, just after its '[', and where it ends."""
    negated = pattern[position : position + 1] in ("!", "^")
    start = position = position + negated
    members: set[str] = set()
    previous = ""
    while position < len(pattern) and (pattern[position] != "]" or position == start):
        ahead = pattern[position : position + _LONGEST_MEMBER]
        if match := re.match(r"\[:([^\]]*):\]", ahead):
            if match[1] not in _CLASSES:
                return _NEVER, len(pattern)
            members.update(_CLASSES[match[1]])
            previous = ""
        elif previous and (match := re.match(r"-(\\.|[^\]])", ahead, re.S)):
            members.update(map(chr, range(ord(previous), ord(match[1][-1]) + 1)))
            previous = ""
        else:
            match = re.match(r"\\.|.", ahead, re.S)
            assert match
            previous = match[0][-1]
            members.add(previous)
        position += match.end()
    chosen = [code for code in range(256) if (chr(code) in members) != negated and chr(code) != "/"]
    if position == len(pattern) or not chosen:
        return _NEVER, len(pattern)
    return "[" + "".join(f"\\x{code:02x}" for code in chosen) + "]", position + 1
