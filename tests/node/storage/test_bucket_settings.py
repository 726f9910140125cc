"""Replacing a bucket's key on the state volume."""

import json

from tpi.files import write_json
from tpi.formats import layout
from tpi.node.storage import bucket_settings

OLD, NEW = ({"access_key_id": name, "secret_access_key": name} for name in ("old", "new"))


def test_only_that_buckets_keys_are_replaced_and_the_same_key_is_no_change(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "KEYS", tmp_path)
    monkeypatch.setattr(layout, "STORAGE_KEYS", tmp_path / "storage")
    layout.STORAGE_KEYS.mkdir()
    files = {"storage/u.json": {}, "archive.json": {"uuid": "u"}, "backup.json": {"uuid": "other"}}
    for name, settings in files.items():
        write_json(tmp_path / name, settings | OLD)
    assert bucket_settings.replace_keys({"uuid": "u", "keys": OLD}) == {"changed": False}
    assert bucket_settings.replace_keys({"uuid": "u", "keys": NEW}) == {"changed": True}
    stored = [json.loads((tmp_path / name).read_text()) for name in files]
    assert stored == [NEW, {"uuid": "u"} | NEW, {"uuid": "other"} | OLD]
