import math

from hypothesis import given
from hypothesis import strategies as st

from tpi.node.jobs.scalars.curves import Curve


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(12, 60), st.integers(1, 50))
def test_thinning_keeps_the_ends_the_extremes_and_a_nan_however_often_it_is_done(values, most, every):
    curve = Curve("x", "step")
    for step, value in enumerate(values):
        curve.add(step, value)
        if step % every == 0:
            curve.thin(most)
    curve.thin(most)
    steps, kept = [step for _, step, _ in curve.points], [value for _, _, value in curve.points]
    assert (len(steps) <= most, steps[0], steps[-1], sorted(set(steps))) == (True, 0, len(values) - 1, steps)
    assert all(values[step] is value for step, value in zip(steps, kept, strict=True))
    assert all(map(math.isfinite, kept)) == all(map(math.isfinite, values))
    if finite := list(filter(math.isfinite, values)):
        assert (curve.low, curve.high) == (min(finite), max(finite))
        assert {curve.low, curve.high} <= set(kept)
