"""Choosing the entries of a node's journal that may go in a bundle, and writing them as lines.

A unit's journal also has whatever its descendants send to syslog. For slurmd those are jobs, and for others sudo,
which logs command lines. So an entry is kept for who wrote it, and not for the unit that it is in.
"""

import logging
from collections.abc import Iterable
from typing import NotRequired, TypedDict

from tpi import text
from tpi.formats import parsing

log = logging.getLogger(__name__)

_WRITERS = ("tpi-node", "slurmctld", "slurmd", "slurmstepd", "munged", "rclone")

# A line of `journalctl --output=json`. Python would mangle the names with two underscores in a class.
Entry = TypedDict(
    "Entry",
    {
        "__CURSOR": str,
        "__REALTIME_TIMESTAMP": str,  # In microseconds.
        "MESSAGE": NotRequired[str | list[int] | None],  # Bytes if it is not printable, and None if it is very long.
        "SYSLOG_IDENTIFIER": NotRequired[str],
        "_SYSTEMD_UNIT": NotRequired[str],
        "_TRANSPORT": NotRequired[str],
        "_PID": NotRequired[str],
    },
)


def render(lines: Iterable[str]) -> str:
    """The entries that may be shown, in order and once each, from the output of several queries."""
    entries = {}
    for line in lines:
        try:
            entry = parsing.loads(Entry, line, "An entry of the journal")
        except parsing.Damaged as error:  # The limit on size cuts the first line of a query.
            log.debug("%s", error)
            continue
        if _is_allowed(entry) and entry["__REALTIME_TIMESTAMP"].isdecimal():
            entries[entry["__CURSOR"]] = entry
    return "".join(map(_line, sorted(entries.values(), key=_time)))


def _is_allowed(entry: Entry) -> bool:
    is_systemd = entry.get("_PID") == "1"
    is_a_units_output = entry.get("_TRANSPORT") == "stdout" and entry.get("_SYSTEMD_UNIT", "").startswith("tpi-")
    return is_systemd or is_a_units_output or entry.get("SYSLOG_IDENTIFIER") in _WRITERS


def _time(entry: Entry) -> float:
    return int(entry["__REALTIME_TIMESTAMP"]) / 1e6


def _line(entry: Entry) -> str:
    message = entry.get("MESSAGE")
    if isinstance(message, list):
        message = bytes(byte & 0xFF for byte in message).decode(errors="replace")
    if message is None:
        message = "(a message of over 4 KiB)"
    writer = f"{entry.get('SYSLOG_IDENTIFIER', '')}[{entry.get('_PID', '')}]"
    line = f"{text.timestamp(_time(entry))} {entry.get('_SYSTEMD_UNIT', '-')} {writer}: {message}"
    # A control character is not spelled out, since `\x1b` would join the word after it and hide that from redaction.
    return "".join(char if char.isprintable() or char == "\n" else " " for char in line).replace("\n", "\n  ") + "\n"
