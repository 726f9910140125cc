"""Where a job goes that has an instance type and names no cluster."""

import dataclasses
from unittest.mock import Mock

import pytest

from tests.support.records import grouped
from tpi.jobs import grouped_clusters, push
from tpi.jobs.submission import JobSubmission
from tpi.spec.job import JobSpec


@pytest.fixture
def clusters(monkeypatch):
    found = [grouped(base="1 x 8xH100", small="2 x 1xL40S", spot="1 x 1xL40S")]
    monkeypatch.delenv("TPI_CLUSTER_ID", raising=False)
    monkeypatch.setattr(grouped_clusters, "Workspace", Mock())
    monkeypatch.setattr(grouped_clusters, "known", Mock(cached=lambda _: found, refreshed=lambda _: found))
    return found


def chosen(**keys):
    return grouped_clusters.default_cluster(JobSpec(commands=["x"], instance_type="1xL40S", **keys))


def test_one_group_must_have_the_fewest_nodes_that_the_job_takes(clusters, monkeypatch):
    monkeypatch.setattr(grouped_clusters.defaults, "read", lambda _: {})
    assert (chosen(nodes=2), chosen(nodes=3)) == (clusters[0].id, None)


@pytest.mark.parametrize(("provider", "is_chosen"), [("local", True), ("aws", False)])
def test_placeholders_take_no_job_that_would_get_real_gpus(clusters, monkeypatch, provider, is_chosen):
    clusters[0] = dataclasses.replace(clusters[0], provider="local", placeholder_gpus=True)
    monkeypatch.setattr(grouped_clusters.defaults, "read", lambda _: {"provider": provider})
    assert bool(chosen()) == is_chosen


def test_a_job_with_teardown_gets_a_cluster_of_its_own(clusters, tmp_path):
    submission, control = JobSubmission(JobSpec(commands=["x"], instance_type="1xL40S"), None), Mock()
    submission.request["teardown"] = True
    assert (
        push._Push(submission, tmp_path, Mock(), control)._destination(None, print) is control.cluster_for.return_value
    )
