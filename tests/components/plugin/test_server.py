from concurrent.futures import ThreadPoolExecutor

import pytest
from pulumi.runtime.proto.provider_pb2 import PropertyDiff

from tpi.components.plugin.batch import Batcher
from tpi.components.plugin.identity import ClusterIdentity
from tpi.components.plugin.server import changed_paths
from tpi.errors import TpiError

IDENTITY = {"cluster": "a", "provider": "local", "jumphost": False, "admins": [], "uids": {"ada": 2000}}
IDENTITY |= {"tpi_version": "0.0.9", "location": {}, "login": "a-0", "nodes": {"a-0": {"type": "1xH100", "host": ""}}}


def test_a_diff_names_each_property():
    old = {"users": {"ada": {"sudo": False}, "b.c": {"sudo": False}}, "same": [1]}
    new = {"users": {"ada": {"sudo": True}, "eve": {"sudo": False}}, "same": [1]}
    assert dict(changed_paths(old, new)) == {
        "users.ada.sudo": PropertyDiff.UPDATE,
        'users["b.c"]': PropertyDiff.DELETE,
        "users.eve": PropertyDiff.ADD,
    }


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"provider": "other"}, "would delete the homes and jobs"),
        ({"jumphost": True}, "cannot get one or grow"),
        ({"uids": {"ada": 2001}}, "belong to UID 2000"),
    ],
)
def test_edits_that_would_lose_data_are_refused(edit, message):
    with pytest.raises(TpiError, match=message):
        ClusterIdentity().check(IDENTITY, IDENTITY | edit)


def test_calls_that_arrive_together_share_a_run():
    runs = []
    batcher = Batcher(lambda items: runs.append(items) or [item * 2 for item in items], window=1)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(batcher.submit, [1, 2, 3])) == [2, 4, 6]
    assert [sorted(run) for run in runs] == [[1, 2, 3]]


def test_a_failed_run_fails_every_caller():
    batcher = Batcher(lambda items: 1 / 0, window=0.2)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(batcher.submit, item) for item in (1, 2)]
    assert [type(call.exception()) for call in calls] == [ZeroDivisionError] * 2
