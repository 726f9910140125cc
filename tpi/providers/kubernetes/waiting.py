"""Watching a namespace until something is there, or until it is plain that it will not be."""

import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from tpi.errors import TpiError, Unreachable
from tpi.providers.kubernetes.pod_errors import Problem
from tpi.remote.kubectl import Kubectl, Object

LONGEST = 1800  # For what shows no problem: a machine that is being rented, a large image, a new file system.
_DEAF_FOR = 60
_BEFORE_EVENTS = 2  # Seconds. Most waits are over before anyone needs to ask why.

_locks: dict[tuple[str, ...], threading.Lock] = {}
_seen: dict[tuple[str, ...], tuple[float, list[Object]]] = {}


def look(kubectl: Kubectl, kinds: str, *arguments: str) -> list[Object]:
    """Threads that ask together share one answer, which is never older than their question."""
    key, asked = (*kubectl.command, kinds, *arguments), time.monotonic()
    with _locks.setdefault(key, threading.Lock()):
        if _seen.get(key, (0.0, []))[0] < asked:
            _seen[key] = time.monotonic(), kubectl.items(kinds, *arguments)
        return _seen[key][1]


def of_kind(items: Sequence[Object], kind: str) -> list[Object]:
    return [item for item in items if item["kind"] == kind]


class Hints:
    """The namespace's claims and events, fetched only if they are wanted."""

    def __init__(self, kubectl: Kubectl, *, too_early: bool) -> None:
        self._kubectl, self._items = kubectl, list[Object]() if too_early else None

    def _of(self, kind: str) -> list[Object]:
        if self._items is None:
            self._items = look(self._kubectl, "persistentvolumeclaims,events")
        return of_kind(self._items, kind)

    @property
    def claims(self) -> list[Object]:
        return self._of("PersistentVolumeClaim")

    @property
    def events(self) -> list[Object]:
        return self._of("Event")


def until(
    kubectl: Kubectl, pending: Callable[[Hints], Mapping[str, Problem | None]], patience: float, within: float = LONGEST
) -> None:
    """`pending` gives what is still awaited, by the words that begin a message about it."""
    started = answered = time.monotonic()
    since: dict[str, float] = {}
    while True:
        try:
            late = pending(Hints(kubectl, too_early=time.monotonic() < started + _BEFORE_EVENTS))
        except Unreachable:
            if time.monotonic() > answered + _DEAF_FOR:
                raise
            time.sleep(2)
            continue
        if not late:
            return
        now = answered = time.monotonic()
        since = {subject: since.get(subject, now) for subject, problem in late.items() if problem}
        for subject, problem in late.items():
            if problem and (problem.final or now >= since[subject] + patience):
                raise TpiError(f"{subject}: {problem.text}")
        if now > started + within:
            command = shlex.join([*kubectl.command, "get", "pods,events"])
            raise TpiError(f"{next(iter(late))}: tpi has waited {within // 60:.0f} minutes. See `{command}`.")
        time.sleep(min(3, 0.3 + (now - started) / 30))
