"""What a client makes of a cluster that cannot give a job its files."""

from types import SimpleNamespace

import pytest

from tests.support.records import descriptor
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats.wire import NotUnderstood
from tpi.jobs import index, inputs
from tpi.jobs.submission import JobSubmission
from tpi.remote import session
from tpi.spec.job import JobSpec

SOURCE = "j-4k7q2m9xw3ab"


def add_order(monkeypatch, refusal, resume=False, **keys):
    def ask(*_):
        raise refusal

    monkeypatch.setattr(session, "ask", ask)
    return inputs.add_order(
        SimpleNamespace(cluster=descriptor()), JobSubmission(JobSpec(**keys)).request, resume=resume
    )


@pytest.mark.parametrize(("keys", "what"), [({"inputs": {"in": SOURCE}}, "`inputs`"), ({"resume": True}, "--resume")])
def test_a_cluster_that_has_not_been_updated_is_not_pushed_to(monkeypatch, keys, what):
    with pytest.raises(TpiError, match=f"which has no {what}. An operator updates it with `pulumi up`"):
        add_order(monkeypatch, NotUnderstood(), commands=["x"], **keys)


def test_any_other_job_asks_nothing_first(monkeypatch):
    assert add_order(monkeypatch, NotUnderstood(), commands=["x"]) == []


def test_a_source_on_another_cluster_is_named_with_that(monkeypatch):
    monkeypatch.setattr(index, "find", lambda _: index.Pushed("other", "its uuid", None))
    with pytest.raises(BadInput, match=f"{SOURCE} was pushed to 'other', .* `tpi job pull {SOURCE} --to in`"):
        add_order(monkeypatch, NotFound(f"you have no job {SOURCE}"), inputs={"in": SOURCE})


def test_a_job_that_is_given_no_cluster_goes_to_that_of_its_inputs(monkeypatch):
    monkeypatch.delenv("TPI_CLUSTER_ID", raising=False)
    monkeypatch.setattr(inputs, "cluster_of", {SOURCE: descriptor("theirs")}.get)
    assert inputs.default_cluster(JobSpec(instance_type="1xH100", inputs={"in": f"{SOURCE}/out"})) == "theirs"
    monkeypatch.setattr(inputs, "cluster_of", {SOURCE: descriptor("gone", site={"archived_for": "ada"})}.get)
    with pytest.raises(BadInput, match="only in an archive"):
        inputs.default_cluster(JobSpec(inputs={"in": SOURCE}))
