"""Damage in one part of an archive's indexes hides no other part."""

import contextlib
import io
import json
from unittest.mock import Mock

import pytest

from tests.support.records import bucket, descriptor
from tpi.formats.job_status import without_record
from tpi.jobs import archive_server, archives

SOUND, ODD = (without_record(f"j-00000000000{n}", "ada", "Completed") | {"cluster": "c"} for n in "ab")
JOBS = [SOUND, ODD | {"title": 2024}, "no job"]


@pytest.fixture(autouse=True)
def client(monkeypatch):
    index = {"format": 1, "descriptor": descriptor().to_json(), "jobs": JOBS, "usage": 1, "homes": {"ada": 1}}
    objects = {"clusters/damaged.json": b"{", "clusters/u.json": json.dumps(index).encode()}
    client = Mock(get_object=lambda **request: {"Body": io.BytesIO(objects[request["Key"]])})
    client.get_paginator().paginate.return_value = [{"Contents": [{"Key": key} for key in objects]}]
    monkeypatch.setattr(archives, "connect", lambda _: Mock(client=client, explained=contextlib.nullcontext))
    return client


def test_what_is_sound_is_found():
    (archived,) = archives._clusters_in(bucket("b"), None, (), errors := [])
    assert (archived.jobs, archived.usage, archived.homes) == ([SOUND, ODD], None, {})
    assert ["clusters/damaged.json is damaged" in error for error in errors] == [True]


@pytest.mark.parametrize("deleted", [0, 1])
def test_deleting_a_job_leaves_the_others_as_they_were(client, monkeypatch, deleted):
    monkeypatch.setattr(archives.ArchivedCluster, "user", lambda _: "ada")
    monkeypatch.setattr(archive_server.known, "by_uuid", lambda _: None)
    archive_server.Server(bucket("b"), "u", "ada").serve("delete", {"id": JOBS[deleted]["id"]}, Mock())
    assert json.loads(client.put_object.call_args.kwargs["Body"])["jobs"] == [JOBS[1 - deleted], "no job"]
