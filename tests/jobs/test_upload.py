"""A push's files, from the client's sender to the node's receiver."""

import contextlib
import hashlib
import io
import os
import random
import threading

import pytest

from tests.support.client import until, write_files
from tpi.files import CHUNK
from tpi.formats import layout
from tpi.formats.wire import Wire
from tpi.jobs import snapshot, upload
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.progress import Reporter
from tpi.jobs.walk import Walk
from tpi.node.jobs import gc, incoming, upload_cache
from tpi.node.jobs.records import Record

LARGE = random.Random(1).randbytes(5 * CHUNK + 7)
DIGEST = hashlib.sha256(LARGE).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    return upload_cache.Cache("ada")


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", {"a": "small", "large": LARGE, "z": "last"})


class Push(contextlib.ExitStack):
    """A push up to the node's answer to its manifest."""

    def __init__(self, cache, project):
        super().__init__()
        self.project, self.manifest, staging = project, io.BytesIO(), cache.new_staging()
        snapshot.write_manifest(Walk(project, []), self.manifest, lambda _: None, CredentialCollector(project))
        (staging / "manifest").write_bytes(self.manifest.getvalue())
        self.lacking = cache.survey(staging / "manifest", "").lacking
        self.receiver = incoming.Receiver(cache, self.lacking, staging)
        self.begun = self.enter_context(self.receiver.resuming())

    def stream(self, **changes):
        """All that the client sends."""
        wanted = {"files": len(self.lacking), "size": sum(file.size for file in self.lacking)}
        wanted |= {"batches": True, "begun": self.begun} | changes
        bits = sum(1 << file.line for file in self.lacking).to_bytes(1000, "little")
        wire = Wire(sent := io.BytesIO(), sent)
        wire.flush = sent.flush
        self.manifest.seek(0)
        self.sent = upload.send_files(wire, wanted, bits, self.manifest, f"{self.project}/{{}}".format, Reporter())
        return sent.getvalue()

    def receive(self, stream):
        with self:
            return self.receiver.receive(Wire(io.BytesIO(stream), io.BytesIO()))

    def finish(self, **changes):
        return self.receive(self.stream(**changes))

    def cut_off(self, pieces):
        with pytest.raises(EOFError):
            self.receive(self.stream()[: pieces * CHUNK + 5000])


def stored(cache):
    files = list(cache.folder.glob("??/*"))
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() == file.name for file in files)
    return sorted(file.read_bytes() for file in files)


def parts(cache):
    return sorted(path.stat().st_size // CHUNK for path in cache.partial.glob("*"))


WHOLE = sorted([b"small", LARGE, b"last"])


@pytest.mark.parametrize("batches", [True, False])
def test_files_of_all_sizes_arrive(cache, tmp_path, batches):
    sizes = [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, *range(1000, 1700)]
    files = {f"{size % 7}/{size}": random.Random(size).randbytes(size) for size in sizes}
    push = Push(cache, write_files(tmp_path / "project", files))
    stream = push.stream(batches=batches)
    assert (stream.count(b'{"sizes"') < 20) == batches  # An earlier cluster takes one file with each message.
    assert push.receive(stream) == []
    assert stored(cache) == sorted(files.values())
    assert parts(cache) == []


def test_an_earlier_clients_messages_are_understood(cache, project):
    Push(cache, project).cut_off(2)
    wire = Wire(sent := io.BytesIO(), sent)
    for message in ({"more": True}, LARGE[:CHUNK]), ({}, LARGE[CHUNK:]), ({}, b"last"):
        wire.send(*message)
    assert Push(cache, project).receive(sent.getvalue()) == []
    assert stored(cache) == WHOLE
    assert parts(cache) == []


@pytest.mark.parametrize(("name", "line"), [("a", 0), ("large", 1)])
@pytest.mark.parametrize("becomes", [None, b"", b"other", LARGE[: 2 * CHUNK], LARGE[::-1]], ids=range(5))
def test_a_file_that_changes_under_the_push_is_named_and_not_kept(cache, project, name, line, becomes):
    push, before = Push(cache, project), (project / name).read_bytes()
    (project / name).unlink()
    if becomes is not None:
        (project / name).write_bytes(becomes)
    assert push.finish() == [line]
    assert stored(cache) == [content for content in WHOLE if content != before]
    assert parts(cache) == []


def test_a_short_file_in_the_cache_is_replaced(cache, project):
    Push(cache, project).finish()
    os.truncate(cache.path(hashlib.sha256(b"small").hexdigest()), 2)
    assert Push(cache, project).finish() == []
    assert stored(cache) == WHOLE


def test_a_push_goes_on_from_where_each_before_it_was_cut_off(cache, project):
    Push(cache, project).cut_off(2)
    assert (parts(cache), stored(cache)) == ([2], [b"small"])
    Push(cache, project).cut_off(1)
    assert parts(cache) == [3]
    stream = (push := Push(cache, project)).stream()
    assert push.sent == {"files": 2, "size": 2 * CHUNK + 7 + 4}
    assert len(stream) < push.sent["size"] + 500
    assert push.receive(stream) == []
    assert (parts(cache), stored(cache)) == ([], WHOLE)


def test_a_part_that_is_whole_is_only_checked(cache, project):
    write_files(cache.partial, {f"{DIGEST}.0": LARGE})
    assert (push := Push(cache, project)).finish() == []
    assert (push.sent["size"], stored(cache)) == (9, WHOLE)


def test_a_damaged_part_is_noticed_and_dropped(cache, project):
    write_files(cache.partial, {f"{DIGEST}.0": b"x" + LARGE[1 : 2 * CHUNK], f"{DIGEST}.1": bytes(CHUNK)})
    assert Push(cache, project).finish() == [1]
    assert (parts(cache), stored(cache)) == ([], [b"last", b"small"])
    assert Push(cache, project).finish() == []
    assert stored(cache) == WHOLE


def test_a_push_goes_on_from_one_that_hangs_and_both_end_well(cache, project):
    first, results, (reader, writer) = Push(cache, project), [], os.pipe()
    stream, cut = first.stream(), 2 * CHUNK + 5000
    with open(reader, "rb") as pipe, open(writer, "wb", buffering=0) as connection:
        hanging = threading.Thread(target=lambda: results.append(first.receiver.receive(Wire(pipe, io.BytesIO()))))
        hanging.start()
        connection.write(stream[:cut])
        until(lambda: parts(cache) == [2])
        second = Push(cache, project)
        assert second.begun == [(1, 2 * CHUNK)]
        assert second.finish() == []
        assert (parts(cache), stored(cache)) == ([], WHOLE)
        connection.write(stream[cut:])
        hanging.join()
    assert (results, parts(cache), stored(cache)) == ([[]], [], WHOLE)


@pytest.mark.parametrize("is_finished", [True, False])
def test_two_pushes_are_offered_one_part(cache, project, is_finished):
    Push(cache, project).cut_off(2)
    first, second = Push(cache, project), Push(cache, project)
    if is_finished:
        assert first.finish() == []
    else:
        first.cut_off(1)
    assert second.finish() == []
    assert (parts(cache), stored(cache)) == ([], WHOLE)


def test_a_part_is_collected_once_it_is_old(cache, project, monkeypatch):
    monkeypatch.setattr(Record, "all", list)
    Push(cache, project).cut_off(2)
    (part,) = cache.partial.iterdir()
    os.utime(part, (1000, 1000))
    assert gc._unlisted(cache, 999) == 0
    assert gc._unlisted(cache, 1001) == 2 * CHUNK
    assert parts(cache) == []
