"""Who may order a teardown, as root on the cluster decides it."""

import json
import os
import subprocess

import pytest

from tests.support.client import public_key, write_files
from tests.support.records import bucket, descriptor
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.node.daemon import on_behalf, stop_requests
from tpi.node.jobs import records

JOB, OTHER = "j-aaaaaaaaaaaa", "j-bbbbbbbbbbbb"
ADMIN = public_key("operator")


def account(name, *, sudo=False, key=None):
    return {name: {"uid": 2000, "keys": [key or public_key(name)], "sudo": sudo}}


SHARED = account("ada") | account("bob")


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """Call it to set the cluster's users and spending."""
    for name in ("JOBS", "KEYS", "STOP_REQUESTS", "DESCRIPTOR", "STOPPING"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    monkeypatch.setattr(os, "getuid", lambda: 0)
    for folder in (layout.KEYS, layout.JOBS / "tpi"):
        folder.mkdir(parents=True)

    def write(users, **spending):
        cluster = descriptor(admins=[ADMIN], users=users, archive=bucket("a"), spending=spending)
        layout.DESCRIPTOR.write_text(json.dumps(cluster.to_json()))

    return write


@pytest.fixture
def ask(monkeypatch):
    def as_user(user, what="teardown", job=JOB):
        monkeypatch.setenv("SUDO_USER", user)
        on_behalf.carry_out({"what": what, "id": job})

    return as_user


def teardowns():
    stop_requests.withdraw_lapsed()
    return [order["user"] for order in stop_requests.read()["teardown"]]


@pytest.mark.parametrize(
    ("user", "users"),
    [
        ("tpi", SHARED),
        ("ada", SHARED | account("ada", sudo=True)),
        ("ada", account("ada")),
    ],
)
def test_who_may_order_one(describe, ask, user, users):
    describe(users)
    ask(user, "check-teardown")
    assert teardowns() == []
    ask(user)
    assert teardowns() == [user]


@pytest.mark.parametrize("what", ["check-teardown", "teardown"])
@pytest.mark.parametrize("spending", [{}, {"for_job": JOB}])
def test_one_of_several_users_is_told_who_can(describe, ask, what, spending):
    describe(SHARED | account("eve", key=ADMIN), **spending)
    with pytest.raises(TpiError, match=r"'ada' may not tear down 'c', which others share.* Ask eve\."):
        ask("ada", what)
    assert not layout.STOP_REQUESTS.exists()


def test_a_cluster_on_which_admins_run_jobs_is_shared(describe, ask):
    describe(account("ada"))
    write_files(layout.JOBS, {f"tpi/{OTHER}/job.json": ""})
    with pytest.raises(TpiError, match="which others share"):
        ask("ada")


def test_a_permit_is_for_one_user_and_job_and_is_used_up(describe, ask):
    describe(SHARED)
    stop_requests.permit_teardown(JOB, "ada")
    for user, job in (("bob", JOB), ("ada", OTHER)):
        with pytest.raises(TpiError, match="may not"):
            ask(user, job=job)
    ask("ada")
    assert (teardowns(), stop_requests.read()["permits"]) == (["ada"], [])


@pytest.mark.parametrize("later", [SHARED, account("bob")])
def test_an_order_lapses_for_good_with_its_givers_right(describe, ask, later):
    describe(account("ada"))
    ask("ada")
    describe(later)
    assert teardowns() == []
    describe(account("ada"))
    assert teardowns() == []


def test_of_the_orders_that_an_earlier_release_stored_those_of_ordinary_users_lapse(describe):
    describe(SHARED | account("eve", key=ADMIN) | account("sue", sudo=True), for_job=OTHER)
    stored = [{"job": JOB, "user": user, "not_before": 0} for user in ("ada", "eve", "sue", "tpi", "gone")]
    stored.append({"job": OTHER, "user": None, "not_before": 0})
    stop = {"at": 5, "user": "tpi"}
    layout.STOP_REQUESTS.write_text(json.dumps({"format": 1, "stop": stop, "teardown": stored, "protected": False}))
    assert (teardowns(), stop_requests.read()["stop"]) == (["eve", "sue", "tpi", None], stop)


def test_only_root_orders_a_stop_or_permits_a_teardown(describe, monkeypatch):
    describe(SHARED)
    monkeypatch.setattr(os, "getuid", lambda: 10_001)
    monkeypatch.setattr(records, "current_user", lambda: "ada")
    for function, argument in ((stop_requests.schedule_stop, None), (stop_requests.permit_teardown, JOB)):
        with pytest.raises(TpiError, match=r"'ada' may not .* Ask operator\."):
            function(argument, "ada")


def test_roots_refusal_reaches_the_user_who_asked(monkeypatch):
    def root_replies(reply):
        done = subprocess.CompletedProcess([], 0, b"\ntpi-node\n" + json.dumps(reply).encode() + b"\n", b"")
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: done)

    root_replies({})
    stop_requests.ask_root("deleted", ids=[JOB])
    root_replies({"error": "It may not."})
    with pytest.raises(TpiError, match="It may not"):
        stop_requests.ask_root("teardown", id=JOB)
