"""Naming a bucket for backups, and choosing the one to restore."""

from datetime import datetime

import pytest

from tpi import text
from tpi.errors import BadInput, NotFound
from tpi.lifecycle import backups
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate


def spec(**values):
    return validate(ClusterSpec, {"instance_type": "1xH100", **values}, "file")


@pytest.mark.parametrize(
    ("values", "every", "keep"),
    [
        ({}, 86_400, 30),
        ({"backup_every": None}, 86_400, 30),
        ({"backup_every": "6 hours", "backup_keep": "7"}, 21_600, 7),
        ({"backup_every": "Never"}, None, 30),
        ({"backup_every": False}, None, 30),
    ],
)
def test_a_bucket_alone_means_daily_backups(values, every, keep):
    read = spec(backup="b", archive="b", **values)
    assert (read.backup_schedule(), read.needs()) == ({"every": every, "keep": keep}, ["b"])
    assert ClusterSpec.model_validate(read.model_dump(mode="json", exclude_unset=True)) == read


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"backup_every": "1d"}, "nothing is backed up without `backup: BUCKET`"),
        ({"backup": "b", "backup_every": "5m"}, "expected 1h or more"),
        ({"backup": "b", "backup_every": 24}, "with its unit"),
        ({"backup": "b", "backup_keep": 0}, "backup_keep"),
        ({"backup": "b:ro"}, "cannot be read-only"),
        ({"backup": "b", "storage": ["b:ro"]}, "is also in `storage`"),
        ({"backup": True}, "backup"),
    ],
)
def test_settings_that_would_lose_or_show_backups_are_refused(values, message):
    with pytest.raises(BadInput, match=message):
        spec(**values)


def test_no_other_cluster_may_mount_the_bucket():
    keeper, mounter = spec(backup="b"), spec(storage=["b:ro"])
    assert "is the backup of 'other'" in mounter.exposed_archives({"other": keeper})[0]
    assert "is mounted on 'other'" in keeper.exposed_archives({"other": mounter})[0]


def made(name, cluster, uuid, local_time):
    at = text.timestamp(datetime.fromisoformat(local_time).timestamp() + 0.5)
    return {"id": name, "cluster": cluster, "uuid": uuid * 36, "time": at, "size": 1, "jobs": 1}


MADE = [
    made("b-1", "dev", "a", "2026-03-01 09:00:07"),
    made("b-2", "dev", "a", "2026-03-01 23:00:00"),
    made("b-3", "dev", "a", "2026-03-02 09:00:00"),
    made("b-4", "dev", "b", "2026-03-05 09:00:00"),
    made("b-5", "prod", "c", "2026-03-01 09:00:00"),
]


@pytest.mark.parametrize(
    ("source", "at", "chosen"),
    [
        ("prod", None, "b-5"),
        ("aaaaaaaa", None, "b-3"),
        ("b-2", None, "b-2"),
        ("dev", "2026-03-01", "b-2"),
        ("dev", "2026-03-01 09:00:07", "b-1"),
        ("dev", "2026-03-02T09:00", "b-3"),
        ("prod", "1h", "b-5"),
        ("prod", "9999-01-01", "b-5"),
    ],
)
def test_a_backup_is_chosen_by_cluster_and_time(source, at, chosen):
    assert backups.choose(MADE, source, at and backups.parse_time(at))["id"] == chosen


def test_no_backup_is_guessed():
    with pytest.raises(BadInput, match=r"(?s)2 clusters have had the id 'dev'.*--from aaaaaaaa  b-3.*--from bbbbbbbb"):
        backups.choose(MADE, "dev")
    with pytest.raises(NotFound, match="It has those of"):
        backups.choose(MADE, "new")
    with pytest.raises(NotFound, match="no backup as old as that"):
        backups.choose(MADE, "prod", backups.parse_time("2020-01-01"))
    with pytest.raises(BadInput, match="--at yesterday: expected"):
        backups.parse_time("yesterday")
