import pytest

from tpi.node.limits import time_cuts


@pytest.fixture
def due(tmp_path, monkeypatch):
    """The time that job 7 gets, in a round of its own."""
    monkeypatch.setattr(time_cuts, "FILE", tmp_path / "cuts")

    def due(has, most, queued=("7",)):
        cuts = time_cuts.TimeCuts(queued)
        minutes = cuts.due("7", has, most)
        cuts.save()
        return minutes

    return due


@pytest.mark.parametrize("asked", [600, 0])
def test_a_job_gets_back_what_a_limit_took_as_far_as_the_next_allows(due, asked):
    assert [due(asked, most=60), due(60, most=60), due(60, most=120), due(120, most=0)] == [60, 60, 120, asked]


def test_an_update_that_slurm_refused_loses_nothing(due):
    assert [due(600, most=60), due(60, most=120), due(60, most=0)] == [60, 120, 600]


def test_a_time_that_was_set_by_hand_stays(due):
    assert [due(600, most=60), due(30, most=0)] == [60, 30]


def test_a_job_that_has_left_the_queue_is_forgotten(due):
    assert [due(600, most=60), due(60, most=0, queued=())] == [60, 60]
