import json
from unittest.mock import Mock

import pytest

from tests.support.records import descriptor
from tpi.errors import TpiError
from tpi.formats import layout, parsing
from tpi.formats.stopping import StopReason
from tpi.node.daemon import stop_reason
from tpi.node.providers import registry


@pytest.fixture
def provider(tmp_path, monkeypatch):
    for name in ("UPTIME", "CHARGES", "STOP_REASON", "STOPPED"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    monkeypatch.setattr(registry, "for_cluster", Mock())
    return registry.for_cluster.return_value


def test_a_long_reason_is_cut_to_fit_a_tag(provider):
    stop_reason.publish(descriptor(), "teardown", "long " * 99, whole=True)
    (published,) = provider.publish_stop_reason.call_args.args
    assert len(published) == 255
    assert parsing.read(StopReason, layout.STOP_REASON) == json.loads(published)
    assert json.loads(published)["kept"].endswith("...")


@pytest.mark.parametrize(("name", "disk_is_new"), [("aws", False), ("kubernetes", True)])
def test_a_withdrawal_that_fails_is_tried_again(provider, name, disk_is_new):
    cluster = descriptor(provider=name)
    stop_reason.publish(cluster, "idle", None)
    if disk_is_new:
        layout.STOP_REASON.unlink()
    provider.publish_stop_reason = Mock(side_effect=[TpiError("no answer"), None])
    with pytest.raises(TpiError):
        stop_reason.withdraw(cluster)
    assert layout.STOPPED.exists() == disk_is_new
    for _ in range(2):
        stop_reason.withdraw(cluster)
    assert (provider.publish_stop_reason.call_count, layout.STOPPED.exists()) == (2, False)
