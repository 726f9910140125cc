"""Messages between a client and `tpi-node`."""

import io

import pytest

from tpi.errors import NotYours, TpiError
from tpi.formats import job_verbs
from tpi.formats.parsing import Damaged
from tpi.formats.wire import NotUnderstood, PortTaken, Wire
from tpi.node.rpc import serving


def sent(send):
    stream = io.BytesIO()
    send(Wire(stream, stream))
    stream.seek(0)
    return Wire(stream, stream)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("This cluster runs tpi 0.1.0, which does not understand your client. Install tpi 0.1.0.", NotUnderstood),
        ("Port 8000 of a-0 is taken by something other than this job.", PortTaken),
        ("Slurm does not understand that.", TpiError),
    ],
)
def test_an_earlier_releases_errors_get_their_classes(message, kind):
    with pytest.raises(TpiError) as raised:
        sent(lambda wire: wire.send_error(TpiError(message))).read_data()
    assert (type(raised.value), str(raised.value)) == (kind, message)


def test_an_error_keeps_its_details():
    (error := NotYours("No.")).owner = "ada"
    with pytest.raises(NotYours) as raised:
        sent(lambda wire: wire.send_error(error)).read_data()
    assert raised.value.owner == "ada"


def test_requests_and_replies_are_checked():
    _, handler = serving.answer(job_verbs.COLLECT, lambda request: {"freed": request["older_than"], "later": 1})
    assert sent(lambda wire: handler({"older_than": 2}, wire)).read(job_verbs.COLLECT.reply)[0]["freed"] == 2
    with pytest.raises(Damaged, match="'collect' is damaged: older_than"):
        sent(lambda wire: handler({"older_than": "a week"}, wire))
    with pytest.raises(Damaged, match="freed"):
        sent(lambda wire: handler({"older_than": 0.5}, wire)).read(job_verbs.COLLECT.reply)
