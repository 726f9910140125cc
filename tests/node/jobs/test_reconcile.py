"""The pauses between attempts. test_job_state.py has the steps that need a record."""

import pytest

from tpi.node.jobs import reconcile


@pytest.mark.parametrize(("minutes", "pause"), [([0, 0], 0), ([0] * 3, 8), ([0] * 40, 300), ([0, 0, 0, 5, 0], 0)])
def test_short_attempts_are_followed_by_pauses(minutes, pause):
    attempts = [{"cause": "command", "started": "2026-01-01T00:00Z", "ended": f"2026-01-01T00:0{n}Z"} for n in minutes]
    assert reconcile.pause_after(attempts) == pause
