"""When each node was on, and at what price. Each node writes its own file."""

import contextlib
import time
from typing import Any

from tpi.files import read_json, write_json
from tpi.formats import layout

FORMAT = 1
EVERY = 30  # Seconds between notes, and so the most that a crash leaves uncounted.

Span = list[Any]  # Start, end, and dollars an hour or None.


class Meter:
    def __init__(self, node: str, booted: float) -> None:
        self._file = layout.UPTIME / f"{node}.json"
        found = _read(node) or {}
        self._spans: list[Span] = found.get("spans", [])
        self._prepaid: set[float] = set(found.get("prepaid", ()))  # The starts of the spans that no budget counts.
        self._is_marked = "prepaid" in found or not self._spans  # An earlier tpi did not mark them.
        self._booted, self._noted = booted, 0.0
        self._is_open = bool(self._spans) and self._spans[-1][1] >= booted  # Only the service was restarted.

    def note(self, price: float | None, *, on: bool = True, prepaid: bool | None = False) -> None:
        """`prepaid` is None while the descriptor is an earlier tpi's, which does not say."""
        now = round(time.time(), 1)
        if not self._is_open:
            self._spans.append([round(self._booted, 1), now, price])
        self._spans[-1][1], self._is_open = now, True
        if repriced := self._spans[-1][2] != price:
            self._spans.append([now, now, price])
        if newly_prepaid := prepaid and self._spans[-1][0] not in self._prepaid:
            self._prepaid.update(span[0] for span in (self._spans[-1:] if self._is_marked else self._spans))
        self._is_marked = self._is_marked or prepaid is not None
        if repriced or newly_prepaid or not on or now >= self._noted + EVERY:
            layout.UPTIME.mkdir(exist_ok=True)
            marks = {"prepaid": sorted(self._prepaid)} if self._is_marked else {}
            write_json(self._file, {"format": FORMAT, "on": on, "spans": self._spans, **marks})
            self._noted = now


def _read(node: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        found: dict[str, Any] | None = read_json(layout.UPTIME / f"{node}.json")
        return found
    return None


def unmarked() -> list[str]:
    """The nodes whose files do not say which spans were prepaid, since only an earlier tpi has written them."""
    return [path.stem for path in layout.UPTIME.glob("[!.]*.json") if "prepaid" not in (_read(path.stem) or {})]


def is_on(node: str) -> bool:
    return _is_on(_read(node))


def is_off_since(node: str, moment: float) -> bool:
    found = _read(node)
    return bool(found and found["spans"][-1][1] < moment)


def _is_on(found: dict[str, Any] | None) -> bool:
    return bool(found and found["on"] and found["spans"][-1][1] > time.time() - 3 * EVERY)


def spans(now: float, *, with_prepaid: bool = True) -> dict[str, list[Span]]:
    """Of every node that the cluster has had. Those that are on count up to `now`."""
    everyones = {}
    for path in sorted(layout.UPTIME.glob("[!.]*.json")):
        if found := _read(path.stem):
            if _is_on(found):
                found["spans"][-1][1] = max(now, found["spans"][-1][1])
            left_out = () if with_prepaid else set(found.get("prepaid", ()))
            everyones[path.stem] = [span for span in found["spans"] if span[0] not in left_out]
    return everyones
