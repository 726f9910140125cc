"""A job's timeline."""

import json

from tpi.node.jobs import events
from tpi.node.jobs.masking import Masker


def test_events_are_bounded_but_a_fault_is_always_noted(tmp_path):
    writer = events.Writer(tmp_path / "events", ["a-0"], Masker())
    for _ in range(events.MOST * 2):
        writer.note(events.RETRY, "again")
    writer.note(events.FAULT, "bad", 0)
    noted = list(map(json.loads, (tmp_path / "events").read_text().splitlines()))
    assert (len(noted), noted[-1]["node"]) == (events.MOST + 1, "a-0")
