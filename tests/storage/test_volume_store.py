"""The far end of a volume, on a machine that has no tpi."""

import os
import tempfile
from pathlib import Path

import pytest

from tpi.errors import TpiError
from tpi.node.rpc import volume_files
from tpi.remote.channel import Channel, Peer
from tpi.remote.session import Conversation
from tpi.storage.volume_store import VolumeStore, standalone_command


@pytest.mark.skipif(os.geteuid() != 0, reason="The far end begins as root.")
def test_the_modules_that_are_sent_are_all_that_it_needs(tmp_path):
    (source := tmp_path / "a").write_text("content")
    with tempfile.TemporaryDirectory() as volume:
        Path(volume).chmod(0o777)

        def start(verb, request):
            peer = Peer("here", lambda _, errors: TpiError(errors))
            return Conversation(Channel(standalone_command(volume, verb), peer), request)

        store = VolumeStore(start, ".")
        store.put([(source, next(volume_files.entries(tmp_path, "a", False)))], False, lambda _: None)
        (stored,) = store.entries("a", True)
        assert (b"".join(store.get([(stored, 3)])), store.same([(source, stored)])) == (b"tent", [True])
