"""Plots in a terminal."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

_BLOCKS = " ▁▂▃▄▅▆▇█"


def columns(
    ends: Sequence[float], spans: Sequence[float], values: Sequence[float | None], width: int
) -> list[float | None]:
    """For each of `width` equal stretches of time, the highest of the samples that cover it."""
    start = ends[0] - spans[0]
    step = (ends[-1] - start) / width
    found: list[float | None] = []
    for column in range(width):
        first, last = (bisect_left(ends, start + step * edge) for edge in (column + 0.01, column + 0.99))
        found.append(max((value for value in values[first : last + 1] if value is not None), default=None))
    return found


def by_step(
    steps: Sequence[float], values: Sequence[float | None], width: int, worst: Callable[[list[float]], float]
) -> list[float | None]:
    """For each of `width` equal stretches of rising steps, the worst of its values, or else the one before it."""
    stretches: list[list[float | None]] = [[] for _ in range(width)]
    length = (steps[-1] - steps[0]) * (1 + 1 / max(1, len(steps) - 1))  # The last value has a width too.
    for step, value in zip(steps, values, strict=True):
        stretches[min(width - 1, int((step - steps[0]) / (length or 1) * width))].append(value)
    found, before = list[float | None](), values[:1]
    for stretch in stretches:
        finite = [value for value in stretch or before if value is not None]
        found.append(worst(finite) if finite else None)
        before = stretch[-1:] or before
    return found


def draw(values: Sequence[float | None], top: float, height: int) -> list[str]:
    """The lines of a bar chart from 0 to `top`. A reading of 0 is a thin line, and none is a gap."""
    eighths = [0 if value is None else max(1, round(min(1, value / (top or 1)) * height * 8)) for value in values]
    return ["".join(_BLOCKS[max(0, min(8, each - row * 8))] for each in eighths) for row in reversed(range(height))]
