"""A worker's side of the channel, with the test as the coordinator."""

import os
import time

import pytest

from tpi.formats import layout
from tpi.node.jobs.masking import Masker
from tpi.node.runner.channel import Channel
from tpi.node.runner.coordinator_link import CoordinatorLink, Stopped
from tpi.node.runner.launch_scope import Scope


@pytest.fixture
def ends(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "INTERRUPTION", tmp_path / "interruption")
    orders, reports = os.pipe(), os.pipe()
    yield Channel(reports[0], orders[1]), CoordinatorLink(1, Channel(orders[0], reports[1]))
    for descriptor in (*orders, *reports):
        os.close(descriptor)


def test_the_earliest_deadline_to_stop_holds(ends):
    coordinator, link = ends
    link.raise_if_stopped()
    for grace in (600, 10, 300):
        coordinator.send_order({"stop": grace, "check": grace == 10})
    with pytest.raises(Stopped):
        link.raise_if_stopped()
    assert link.stop_by <= time.monotonic() + 10
    assert link.suspects_node


def test_sigterm_and_a_spot_notice_are_each_reported_once(ends):
    coordinator, link = ends
    link.terminated = True
    layout.INTERRUPTION.touch()
    link.take_orders()
    link.take_orders()
    assert [report["event"] for report in coordinator.receive_reports()] == ["terminated", "spot"]


def test_only_the_first_failure_is_reported_and_no_part_of_a_secret_survives_its_shortening(ends):
    coordinator, link = ends
    link.masker = Masker([b"s3cr3t" * 300])
    link.report_failure({"cause": "command", "text": "s3cr3t" * 300, "command_text": f"use {'s3cr3t' * 300}"})
    link.report_failure({"cause": "tpi", "text": "later"})
    assert coordinator.receive_reports() == [
        {"rank": 1, "event": "failed", "cause": "command", "text": "***", "command_text": "use ***"}
    ]


def test_the_first_workers_arrival_carries_the_launchs_scope(ends):
    coordinator, link = ends
    link.report_arrival("prepared", 20_000, Scope("job", "run.sh uses `srun`", {"SLURM_NTASKS": "4"}))
    (report,) = coordinator.receive_reports()
    assert (report["at"], report["per"], report["directives"]) == ("prepared", "job", {"SLURM_NTASKS": "4"})
