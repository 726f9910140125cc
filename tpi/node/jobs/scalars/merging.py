"""Making one named curve of what ranks, attempts and files each have of a scalar."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise, takewhile
from typing import NamedTuple

from tpi.formats.parsing import Finite
from tpi.formats.scalars import Axis, Scalar, ScalarSummary
from tpi.node.jobs.scalars import names
from tpi.node.jobs.scalars.curves import MOST, Curve
from tpi.node.jobs.scalars.sources import Source

_MOST_SCALARS, _MOST_POINTS = 1000, 50_000  # In one reply.
_KINDS, _AXES = ("events", "json", "printed"), ("step", "epoch", "index")


class _Part(NamedTuple):
    source: Source
    curve: Curve


def _tag(source: Source, curve: Curve) -> str:
    """Keras writes the same tags in `train/` and in `validation/`."""
    folder = source.run.rpartition("/")[2]
    is_of_keras = source.kind == "events" and folder in ("train", "validation") and "/" not in curve.tag
    return f"{folder}/{curve.tag}" if is_of_keras and not names.split_of(curve.tag) else curve.tag


def _is_a_scalar(source: Source, curve: Curve) -> bool:
    if curve.tag == "hp_metric" and curve.low == curve.high == -1:  # Lightning's stand-in for none.
        return False
    # Settings are printed too, but only once.
    return source.kind != "printed" or curve.points[-1][0] > 0 or bool(names.better(curve.tag))


def _in_common(lists: Iterable[list[str]]) -> int:
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _prefixes(runs: list[str]) -> list[str]:
    """What sets each run apart from the others."""
    parts = [run.split("/") for run in runs]
    before = _in_common(parts)
    after = _in_common(each[before:][::-1] for each in parts)
    return ["".join(f"{part}/" for part in each[before : len(each) - after] if part) for each in parts]


def _named(sources: Iterable[Source]) -> dict[str, list[_Part]]:
    """Each scalar's parts, from the earliest."""
    by_tag: dict[str, list[_Part]] = defaultdict(list)
    for source in sorted(sources, key=lambda source: (source.order, source.file or "")):
        for curve in source.curves.values():
            if _is_a_scalar(source, curve):
                by_tag[_tag(source, curve)].append(_Part(source, curve))
    named: dict[str, list[_Part]] = {}
    for tag, parts in by_tag.items():
        kind = min((part.source.kind for part in parts), key=_KINDS.index)
        by_run: dict[str, list[_Part]] = defaultdict(list)
        for part in parts:
            if part.source.kind == kind:
                by_run[part.source.run].append(part)
        for prefix, of_run in zip(_prefixes(list(by_run)), by_run.values(), strict=True):
            rank = min(part.source.rank for part in of_run)
            axes = sorted({part.curve.axis for part in of_run if part.source.rank == rank}, key=_AXES.index)
            for axis in axes:
                name = prefix + (tag if axis == axes[0] else f"{tag}_{axis}")
                while name in named or (name != tag and name in by_tag):
                    name += "_"
                named[name] = [part for part in of_run if (part.source.rank, part.curve.axis) == (rank, axis)]
    return named


def _as_logged(value: float, is_single: bool) -> Finite | None:
    """An event has 0.1 in 32 bits, which in 64 would read 0.10000000149."""
    if not math.isfinite(value):
        return None
    if is_single and value % 1 and struct.unpack("f", packed := struct.pack("f", value))[0] == value:
        shorter = (float(f"{value:.{digits}g}") for digits in (6, 7, 8))
        value = next((each for each in shorter if struct.pack("f", each) == packed), value)
    return Finite(value)


def _scalar(name: str, parts: list[_Part], most: int) -> Scalar:
    source, curve = parts[-1].source, Curve(name, parts[-1].curve.axis)
    for part in parts:
        curve.go_on_with(part.curve)
    steps = [step for _, step, _ in curve.points]
    rises = all(one <= following for one, following in pairwise(steps)) and (len(steps) == 1 or steps[0] < steps[-1])
    curve.thin(most)
    axis: Axis = curve.axis if rises else "index"
    steps = [step if rises else index for index, step, _ in curve.points]
    is_single = source.kind == "events"
    values = [_as_logged(value, is_single) for _, _, value in curve.points]
    return Scalar(
        name=name,
        axis=axis,
        step=steps[-1],
        last=values[-1],
        min=_as_logged(curve.low, is_single),
        max=_as_logged(curve.high, is_single),
        file=source.file,
        steps=steps,
        values=values,
    )


def scalars(sources: Iterable[Source], points: int | None = None) -> list[Scalar]:
    """Losses and scores first, and then by name."""
    named = _named(sources)
    shown = sorted(named, key=lambda name: (not names.better(name), name.casefold(), name))[:_MOST_SCALARS]
    most = min(points or MOST, _MOST_POINTS // max(1, len(shown)))
    return [_scalar(name, named[name], most) for name in shown]


def summary(scalar: Scalar) -> ScalarSummary:
    return ScalarSummary(
        name=scalar["name"],
        axis=scalar["axis"],
        step=scalar["step"],
        last=scalar["last"],
        min=scalar["min"],
        max=scalar["max"],
    )
