import json
import time
from unittest.mock import Mock

import pytest

from tests.support.client import write_files
from tests.support.records import descriptor
from tpi.formats import layout
from tpi.formats.descriptor import Node
from tpi.node import slurm
from tpi.node.daemon import idle
from tpi.node.slurm import nodes
from tpi.node.storage import bucket_uploads


def test_a_worker_that_is_uploading_stays_on_for_a_bounded_time_longer(tmp_path, monkeypatch):
    for name in ("NODE_ACTIVITY", "UNSENT", "BUCKET_PATIENCE"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    now, cluster = time.time(), descriptor(nodes=["login", "a", "b", "c"], spending={"idle_stop": 60})
    write_files(
        tmp_path,
        {"NODE_ACTIVITY/login": json.dumps({"at": now, "active": 0, "gpus_busy": []}), "UNSENT/b": "", "UNSENT/c": ""},
    )
    idle_for = {"a": 70, "b": 70, "c": 70 + bucket_uploads.PATIENCE}
    workers = {name: nodes.Details({"IDLE"}, now - seconds, "") for name, seconds in idle_for.items()}
    assert idle.overdue(cluster, workers) == ["a", "c"]


def test_each_group_has_its_own_patience(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "NODE_ACTIVITY", tmp_path)
    now, limits = time.time(), {"quick": 10, "slow": 600, "never": None}
    (tmp_path / "c-jumphost").write_text(json.dumps({"at": now, "active": 0, "gpus_busy": []}))
    cluster = descriptor(
        nodes=["c-jumphost", "c-0", *(Node(name, "", 22, "", group=name) for name in limits)],
        groups={name: {"instance_type": "32xCPU", "idle_stop": limit} for name, limit in limits.items()},
    )
    workers = {node.name: nodes.Details({"IDLE"}, now - 70, "") for node in cluster.workers}
    assert idle.overdue(cluster, workers) == ["quick"]
    assert (cluster.sleepers, cluster.shortest_idle_stop) == ({"quick", "slow"}, 10)


def test_a_power_down_that_fails_is_not_logged_as_done(monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(nodes, "details", dict)
    monkeypatch.setattr(idle, "overdue", lambda *_: ["a"])
    monkeypatch.setattr(slurm, "update_nodes", Mock(side_effect=slurm.SlurmError("away")))
    with pytest.raises(slurm.SlurmError):
        idle.Sleeper().power_down_idle(descriptor())
    assert not caplog.text
