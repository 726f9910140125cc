import json
import logging

import pytest

from tests.support.records import descriptor
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.node.daemon import service


@pytest.mark.parametrize(("error", "has_traceback"), [(TpiError("no answer"), False), (KeyError("typo"), True)])
def test_a_duty_that_fails_is_logged_and_due_again(caplog, error, has_traceback):
    def duty(_):
        raise error

    assert service._run_once("budget", duty, descriptor()) > service.TICK
    (record,) = caplog.records
    assert record.levelno >= logging.WARNING
    assert ("'budget'" in record.message, bool(record.exc_info)) == (True, has_traceback)


def test_a_damaged_descriptor_leaves_the_last_one_in_use(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(layout, "DESCRIPTOR", tmp_path / "descriptor.json")
    layout.DESCRIPTOR.write_text(json.dumps(descriptor().to_json()))
    current = service._CurrentDescriptor()
    layout.DESCRIPTOR.write_text("{")
    current.reload()
    assert (current.cluster, "is damaged" in caplog.text) == (descriptor(), True)
