"""The far end of a volume, on a machine that has no tpi."""

import os
import select
import subprocess
import tempfile
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.client import write_files
from tpi.errors import TpiError
from tpi.files import walk
from tpi.formats import pulse, volume_verbs
from tpi.jobs.progress import Reporter
from tpi.jobs.pull_batch import SMALL
from tpi.node.rpc import volume_files
from tpi.remote.channel import Channel, Peer
from tpi.remote.session import Conversation
from tpi.storage import copying
from tpi.storage.volume_store import VolumeStore, standalone_command

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="The far end begins as root.")


@pytest.fixture
def volume():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@pytest.fixture
def store(volume):
    def start(verb, request):
        peer = Peer("here", lambda _, errors: TpiError(errors))
        return Conversation(Channel(standalone_command(str(volume), verb), peer), request)

    return VolumeStore(start, ".")


def test_the_modules_that_are_sent_are_all_that_it_needs(store, tmp_path):
    (source := tmp_path / "a").write_text("content")
    store.put([(source, next(volume_files.entries(tmp_path, "a", False)))], False, lambda _: None)
    (stored,) = store.entries("a", True)
    assert (b"".join(store.get([(stored, 3)])), store.same([(source, stored)])) == (b"tent", [True])


def test_it_has_a_pulse_so_that_long_work_is_not_given_up(volume):
    with subprocess.Popen(standalone_command(str(volume), volume_verbs.LIST.name), stdin=PIPE, stderr=PIPE) as far_end:
        assert select.select([far_end.stderr], [], [], 60)[0]
        assert far_end.stderr.readline() == f"{pulse.MARK}\n".encode()


def test_a_download_brings_small_and_large_files_and_none_that_changes_meanwhile(volume, store, tmp_path):
    class Meddler(Reporter):
        def begin(self, label, total):
            (volume / "data/z").write_text("longer than it was")

    files = {"a/empty": b"", "a/small": b"1", "large": os.urandom(SMALL + 1), "z": b"z"}
    write_files(volume / "data", files)
    with pytest.raises(TpiError, match="data/z changed during the copy"):
        copying._download(store, "data", tmp_path, False, False, Meddler())
    assert not (tmp_path / "z").exists()
    copying._download(store, "data", tmp_path, False, False, Reporter())
    found = {path: (tmp_path / path).read_bytes() for path, entry in walk(tmp_path) if entry.is_file()}
    assert found == files | {"z": b"longer than it was"}
