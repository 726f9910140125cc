"""Wording shared by messages. Also runs on the nodes."""

import difflib
import time
from collections.abc import Callable, Iterable, Sequence

Say = Callable[[str], None]  # Shows a line of progress to whoever is waiting.
Confirm = Callable[[str], None]  # Asks a question, and raises unless the answer is yes.

LAST_TIME = 1 << 37  # In the year 6325.


def suggest(word: str, choices: Iterable[str]) -> str:
    """' Did you mean …?' for the nearest choice, or nothing if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    return f" Did you mean '{by_lower[near[0]]}'?" if near else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def path(name: str, longest: int = 120) -> str:
    """Fit for a message, however long or odd it is."""
    return printable(name if len(name) <= longest else f"{name[: longest // 2]}…{name[-longest // 2 :]}")


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.0f} B" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1024
    return f"{number:.1f} TiB"


def dollars(amount: float | None) -> str:
    """Less than a cent is not shown as nothing."""
    if amount is None:
        return "unknown"
    return f"${amount:,.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def duration(seconds: float) -> str:
    """Such as 1d12h, or 1m30s."""
    parts, left = [], round(seconds)
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)):
        number, left = divmod(left, length)
        if number:
            parts.append(f"{number}{unit}")
    return "".join(parts) or "0s"


def printable(text: str) -> str:
    """Text with control characters and undecodable bytes spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def timestamp(seconds: float | None) -> str | None:
    """A Unix time in ISO 8601, in UTC. None for no time, or for one that cannot be right."""
    if not seconds or not 0 < seconds < LAST_TIME:
        return None
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03d}Z"


def without_unpriced(groups: Sequence[str]) -> str:
    """What follows a cluster's price if that leaves out these groups."""
    return f", without the unpriced nodes of {some(groups)}" if groups else ""
