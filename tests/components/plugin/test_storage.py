"""A cluster's hold on a bucket."""

import json

from tpi import providers
from tpi.components.plugin.storage import Attachment, keys_of_cluster
from tpi.providers.local.bucket_accounts import Accounts


def test_a_user_who_is_added_after_a_refresh_gets_a_key(monkeypatch):
    accounts = Accounts()
    accounts.keys_for = accounts.of_cluster
    monkeypatch.setattr(providers, "backing_of", lambda _: accounts)
    mount = {"id": "models", "uuid": "b", "provider": "local", "type": "object", "backing": "server"}
    for users in (["ada"], ["ada", "bob"]):
        Attachment().update({}, {"mount": mount, "uuid": "c", "users": users})
        assert list(keys_of_cluster(json.dumps(mount), "c")["users"]) == users
