"""Plots in the terminal."""

import math

from tpi.cli import plots


def test_a_plot_is_even_in_time_and_tells_nothing_from_zero():
    assert plots.columns([6, 7, 8], [6, 1, 1], [1, None, 4], 8) == [1, 1, 1, 1, 1, 1, None, 4]
    assert plots.draw([None, 0, 2, 3, math.inf], 4, 2) == ["   ▄█", " ▁███"]
