import pytest

from tpi.formats.job_status import without_record
from tpi.formats.job_verbs import JobReply, ListingReply, ListReply
from tpi.formats.parsing import Damaged
from tpi.node.jobs import sweeps
from tpi.remote import session


def test_an_earlier_releases_reply_about_an_odd_job_loses_only_the_odd_value():
    def read(shape, reply):
        conversation = object.__new__(session.Conversation)
        conversation.receive = lambda: (reply, b"")
        return conversation.read(shape)[0]

    job = without_record("j-000000000000", "ada", "Completed") | {"tags": ["kept"]}
    odd, listing = job | {"title": 2024}, {"area": "outputs", "entries": [], "unmatched": [], "missing": []}
    assert read(ListReply, {"jobs": [odd, job]}) == {"jobs": [job, job]}
    assert read(ListingReply, listing | {"job": odd}) == listing | {"job": job}
    assert read(JobReply, {"job": sweeps.overall("s", [odd], {})}) == {"job": sweeps.overall("s", [job], {})}
    with pytest.raises(Damaged):
        read(ListingReply, listing | {"job": odd, "entries": 1})
