"""One scalar's values, in a space that does not grow with their number."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from tpi.formats.scalars import Axis

MOST, FEWEST = 1000, 12  # Points of a curve.
_MOST_OF_A_JOB = 200_000

Point = list[float]  # How many values came before it, its step and its value.
# A tag with its axis, step and value. The epoch is there if the file says it, and the step is None on the axis "index".
Logged = tuple[str, Axis, float | None, float, float | None]
Batch = tuple[list[Logged], int]  # And the offset up to which the file has then been read.


@dataclass
class Curve:
    tag: str
    axis: Axis
    points: list[Point] = field(default_factory=list)
    low: float = math.inf  # Of the finite values, with those that a restart has replaced.
    high: float = -math.inf
    epoch: float | None = None  # Of the last point.

    def add(self, step: float | None, value: float) -> None:
        index = self.points[-1][0] + 1 if self.points else 0
        self.points.append([index, index if step is None else step, value])
        if -math.inf < value < self.low:
            self.low = value
        if self.high < value < math.inf:
            self.high = value

    def notice_restart(self, step: float, epoch: float | None) -> None:
        """In a file that is appended to, a step that falls is a restart, unless it counts within a new epoch."""
        is_new_epoch = epoch is not None and self.epoch is not None and epoch > self.epoch
        if self.points and step < self.points[-1][1] and not is_new_epoch:
            self._rewind(step)
        self.epoch = epoch

    def _rewind(self, step: float) -> None:
        while self.points and self.points[-1][1] >= step:
            self.points.pop()

    def go_on_with(self, later: "Curve") -> None:
        """Append a curve, which replaces this one from its first step on."""
        self._rewind(later.points[0][1])
        before = self.points[-1][0] + 1 if self.points else 0
        self.points += ([before + index, step, value] for index, step, value in later.points)
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)

    def thin(self, most: int) -> None:
        """Keep the first point, the latest ones, and the extremes of each stretch between.

        A stretch's length is a power of two, so that thinning again loses no extreme of the longer stretches.
        """
        if len(self.points) <= (most := max(most, FEWEST)):
            return
        recent = most // 6
        older, stretches = self.points[1:-recent], (most - recent - 1) // 3
        width = 1 << int(older[-1][0] // stretches).bit_length()
        groups = groupby(older, lambda point: point[0] // width)
        self.points[1:-recent] = [point for _, group in groups for point in _extremes(list(group))]


def points_each(curves: int) -> int:
    """How many points a curve may have in a job with that many."""
    return max(FEWEST, min(MOST, _MOST_OF_A_JOB // max(1, curves)))


def _extremes(points: list[Point]) -> list[Point]:
    """The lowest, the highest and the first that is not finite, in their order."""
    finite = [point for point in points if math.isfinite(point[2])]
    kept = [min(finite, key=itemgetter(2)), max(finite, key=itemgetter(2))] if finite else []
    if len(finite) < len(points):
        kept.append(next(point for point in points if not math.isfinite(point[2])))
    return sorted({point[0]: point for point in kept}.values())
