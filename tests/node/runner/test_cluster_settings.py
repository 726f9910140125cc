import json

import pytest

from tpi.formats import layout
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.node.runner import cluster_settings


@pytest.fixture
def descriptor(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "DESCRIPTOR", tmp_path / "descriptor.json")
    return layout.DESCRIPTOR


def test_a_later_format_is_read_for_what_a_runner_needs(descriptor):
    later = {
        "format": 99,
        "scheduling": {"preemption": 300, "limits": []},
        "mounts": [{"path": "/data", "kind": "new"}],
        "nodes": [{"name": "a", "port": "ssh", "cpus": 4, "hardware": {"gpu_vendor": "amd", "rdma": 2}}],
    }
    descriptor.write_text(json.dumps(later))
    assert cluster_settings.preemption_grace() == 300
    assert cluster_settings.mount_paths() == ["/data"]
    node, placeholders = cluster_settings.node_hardware("a")
    assert (node.cpus, node.hardware, placeholders) == (4, {"gpu_vendor": "amd"}, False)
    assert cluster_settings.node_hardware("b") == (None, False)


@pytest.mark.parametrize("content", [None, "{", '{"scheduling": {"preemption": "5m"}}'])
def test_a_preempted_job_gets_the_default_if_its_grace_cannot_be_read(descriptor, caplog, content):
    if content:
        descriptor.write_text(content)
    assert cluster_settings.preemption_grace() == DEFAULT_GRACE
    assert str(descriptor) in caplog.text
