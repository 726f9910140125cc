"""When each node was on, and at what price. Each node writes its own file."""

import logging
import time

from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.usage import FORMAT, Move, Span, Uptime

log = logging.getLogger(__name__)

EVERY = 30  # Seconds between writes, and so the most that a crash leaves uncounted.


def extend_last(spans: list[Span], until: float) -> None:
    """Let the last of these spans end no earlier than `until`."""
    start, end, rate = spans[-1]
    spans[-1] = start, max(end, until), rate


class Meter:
    """Records one node's time since it booted, after what its file has of earlier boots."""

    def __init__(self, node: str, booted: float) -> None:
        self._file = layout.UPTIME / f"{node}.json"
        stored = _read(node)
        self._spans = stored["spans"] if stored else []
        self._prepaid = set(stored.get("prepaid", ())) if stored else set()
        self._marks_prepaid = not stored or "prepaid" in stored  # An earlier tpi did not mark them.
        self._group = stored.get("group", FIRST_GROUP) if stored else None
        self._moves = stored.get("moves", []) if stored else []
        self._booted, self._written_at = booted, 0.0
        self._is_open = bool(self._spans) and self._spans[-1][1] >= booted  # Only the service was restarted.

    def note(
        self, price: float | None, *, on: bool = True, prepaid: bool | None = False, group: str = FIRST_GROUP
    ) -> None:
        """Count the time up to now. `prepaid` is None while the descriptor does not say, as an earlier tpi's."""
        now = round(time.time(), 1)
        is_first = not self._is_open
        if is_first:
            self._spans.append((round(self._booted, 1), now, price))
            self._is_open = True
        start, _, last_price = self._spans[-1]
        self._spans[-1] = start, now, last_price
        left = self._group if self._group != group else None
        is_repriced = last_price != price
        if is_repriced or (left and not is_first):
            self._spans.append((now, now, price))
        if left:
            self._moves.append((self._spans[-1][0], left))
        self._group = group
        is_newly_prepaid = prepaid and self._spans[-1][0] not in self._prepaid
        if is_newly_prepaid:
            unmarked = self._spans[-1:] if self._marks_prepaid else self._spans
            self._prepaid.update(began for began, _, _ in unmarked)
        if prepaid is not None:
            self._marks_prepaid = True
        if is_repriced or left or is_newly_prepaid or not on or now >= self._written_at + EVERY:
            self._write(on, group)
            self._written_at = now

    def _write(self, on: bool, group: str) -> None:
        record = Uptime(format=FORMAT, on=on, spans=self._spans)
        if self._marks_prepaid:
            record["prepaid"] = sorted(self._prepaid)
        if group != FIRST_GROUP:
            record["group"] = group
        if self._moves:
            record["moves"] = self._moves
        layout.UPTIME.mkdir(exist_ok=True)
        write_json(self._file, record)


def _read(node: str) -> Uptime | None:
    """None unless the node has some time on record. One node's damaged file must not hide the others'."""
    try:
        stored = parsing.read(Uptime, layout.UPTIME / f"{node}.json")
    except parsing.Damaged as error:
        log.warning("%s That node's time is not counted.", error)
        return None
    return stored if stored and stored["spans"] else None


def _nodes() -> list[str]:
    return [path.stem for path in sorted(layout.UPTIME.glob("[!.]*.json"))]


def unmarked() -> list[str]:
    """The nodes whose files do not say which spans were prepaid, since only an earlier tpi has written them."""
    return [node for node in _nodes() if "prepaid" not in (_read(node) or ())]


def groups() -> dict[str, str]:
    """The group of each node that the cluster has had in another than its first."""
    return {node: stored["group"] for node in _nodes() if (stored := _read(node)) and "group" in stored}


def moves() -> dict[str, list[Move]]:
    """Of each node that has been in more than one group."""
    return {node: stored["moves"] for node in _nodes() if (stored := _read(node)) and "moves" in stored}


def is_on(node: str) -> bool:
    stored = _read(node)
    return stored is not None and _is_on(stored)


def booted(node: str) -> float:
    """When its last span began, or 0 if it has none."""
    stored = _read(node)
    return stored["spans"][-1][0] if stored else 0


def is_off_since(node: str, moment: float) -> bool:
    """Whether the node was last on before this moment."""
    stored = _read(node)
    return stored is not None and stored["spans"][-1][1] < moment


def _is_on(stored: Uptime) -> bool:
    return stored["on"] and stored["spans"][-1][1] > time.time() - 3 * EVERY


def spans(now: float, *, with_prepaid: bool = True) -> dict[str, list[Span]]:
    """The spans of every node that the cluster has had. Those that are on count up to `now`."""
    by_node = {}
    for node in _nodes():
        if stored := _read(node):
            if _is_on(stored):
                extend_last(stored["spans"], now)
            left_out = () if with_prepaid else set(stored.get("prepaid", ()))
            by_node[node] = [span for span in stored["spans"] if span[0] not in left_out]
    return by_node
