"""moto, as the client reaches it through botocore and the login node through curl."""

import pytest

from tests.support.aws.cloud import REGION, Cloud
from tests.support.aws.market import Market
from tpi.files import write_json
from tpi.formats import layout
from tpi.node.providers.aws import spot_requests
from tpi.node.system import machine_env
from tpi.providers.aws import price_list
from tpi.remote import aws_api


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("cloud")).serving() as cloud:
        yield cloud
    for cached in (aws_api._session, aws_api._client, aws_api.account):
        cached.cache_clear()


@pytest.fixture
def state(tmp_path, monkeypatch):
    """The files of the state volume and of the login node that concern money."""
    for name in ("UPTIME", "CHARGES", "SPOT_PRICE", "CONTROLLER", "STATE"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    return tmp_path


@pytest.fixture
def cloud(served, state, monkeypatch):
    for name, value in served.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(machine_env, "variables", lambda: served.variables)
    monkeypatch.setattr(spot_requests, "LOOK_EVERY", 0)
    role = "arn:aws:iam::123456789012:role/controller"
    write_json(layout.CONTROLLER, {"region": REGION, "role": role, "token": "token"})
    served.market, served.reservations = Market(), []
    price_list.quote_once.cache_clear()
    yield served
    price_list.quote_once.cache_clear()


@pytest.fixture
def clock(monkeypatch):
    """Call it with an hour, counted from a start of its own. Gives that time."""

    def at(hour):
        now = 1_798_000_000 + hour * 3600
        for name in ("time.time", "time.monotonic"):
            monkeypatch.setattr(name, lambda: now)
        return now

    return at
