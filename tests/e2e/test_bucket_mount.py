"""A bucket's mount on its own, with the kernel's FUSE, the nodes' rclone and a real S3 server."""

import errno
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import processes
from tests.support.buckets import Node, Server, with_node_programs
from tests.support.client import until, write_files
from tests.support.file_operations import Run, differences, files_in
from tpi.formats import layout
from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_uploads import Mount

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def server(tmp_path):
    (server := Server(tmp_path / "server")).start()
    yield server
    server.stop()


@pytest.fixture
def boot(tmp_path, server):
    nodes = []

    def boot(**settings):
        nodes.append(node := Node(tmp_path / f"node-{len(nodes)}", server, **settings))
        node.start()
        return node

    yield boot
    for node in nodes:
        node.stop()


@pytest.fixture
def flush(monkeypatch):
    def flush(node, since=0, seen_within=0):
        monkeypatch.setattr(layout, "BUCKET_PATIENCE", node.home / "patience")
        monkeypatch.setattr(bucket_uploads, "SEEN_WITHIN", seen_within)
        return bucket_uploads.flush_one(Mount(node.path, node.cache), since, lambda: True)

    return flush


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 21))])
def test_ordinary_operations_leave_the_bucket_equal_to_a_plain_folder(tmp_path, server, boot, flush, seed):
    """Meanwhile the server is killed again and again, and so is the mount's service between two operations."""
    (plain := tmp_path / "plain").mkdir()
    node, chance, done = boot(job_spans_nodes=seed % 2 == 0), random.Random(seed), threading.Event()
    run = Run(seed, plain, node.path)

    def outages():
        chance = random.Random(seed)
        while not done.wait(chance.uniform(1, 3)):
            server.stop()
            time.sleep(chance.uniform(0, 0.5))
            server.start()

    with ThreadPoolExecutor() as pool:
        faults = pool.submit(outages)
        try:
            for _ in range(150):
                run.step()
                if chance.random() < 0.03:
                    node.stop()
                    node.start()
                    run.history.append("restart")
        finally:
            done.set()
        faults.result()
    assert flush(node) == []
    assert not differences(server.objects(), expected := files_in(plain)), run.history
    assert not differences(files_in(node.path), expected)
    assert not differences(files_in(boot().path), expected)
    assert not files_in(node.cache)


def test_a_checkpoint_folder_that_is_renamed_at_any_moment_of_its_upload_arrives_whole(server, boot, flush):
    node, expected = boot(), {}
    for step, pause in enumerate((0, 0.03, 0.1, 0.3, 1)):
        (temporary := node.path / f"tmp-{step}").mkdir()
        for shard, size in enumerate((10, 1 << 20, 9 << 20)):
            expected[f"ckpt-{step}/{shard}"] = data = random.Random(step).randbytes(size)
            (temporary / str(shard)).write_bytes(data)
        time.sleep(pause)
        temporary.rename(node.path / f"ckpt-{step}")
    assert flush(node) == []
    assert not differences(server.objects(), expected)


def test_an_old_checkpoint_goes_only_once_the_new_one_has_arrived(server, boot):
    server.put("ckpt-1", b"old")
    node = boot(settle=1)
    (node.path / "tmp").write_bytes(b"new")
    (node.path / "tmp").rename(node.path / "ckpt-2")
    (node.path / "ckpt-1").unlink()
    assert os.listdir(node.path) == ["ckpt-2"]

    def has_only_the_new():
        keys = [found["Key"] for found in server.client.list_objects_v2(Bucket="models").get("Contents", [])]
        assert keys
        return keys == ["ckpt-2"]

    until(has_only_the_new, pause=0.02)


def test_a_delete_that_had_to_wait_spares_what_another_node_wrote_meanwhile(server, boot, flush):
    server.put("shard", b"old")
    node = boot(settle=3600)
    (node.path / "earlier").write_bytes(b"1")
    (node.path / "shard").unlink()
    time.sleep(1)  # The server's times are in seconds.
    server.put("shard", b"newer")
    (node.path / "earlier").unlink()
    assert flush(node) == []
    assert server.objects() == files_in(node.path) == {"shard": b"newer"}


def test_a_node_that_comes_back_does_not_undo_what_was_written_since(server, boot, flush):
    for key in ("last.pt", "renewed", "only-ours"):
        server.put(key, b"step 0")
    lost = boot(settle=3600)
    for key in ("last.pt", "renewed", "only-ours"):
        (lost.path / key).write_bytes(b"step 1")
    (lost.path / "renewed").unlink()
    lost.stop()
    time.sleep(3.1)  # More than clocks may differ by.
    retry = boot()
    for key in ("last.pt", "renewed"):
        (retry.path / key).write_bytes(b"step 2")
    assert flush(retry) == []
    lost.settle = 0
    lost.start()
    assert flush(lost) == []
    assert (
        server.objects() == files_in(lost.path) == {"last.pt": b"step 2", "renewed": b"step 2", "only-ours": b"step 1"}
    )


def test_a_change_made_during_an_upload_outlasts_a_restart_though_that_upload_ended_later(server, boot, flush):
    node = boot(settle=3600)
    (node.path / "file").write_bytes(b"newer")
    node.stop()
    time.sleep(3.1)
    server.client.put_object(Bucket="models", Key="file", Body=b"older", Metadata={"mtime": str(time.time() - 60)})
    node.settle = 0
    node.start()
    assert flush(node) == []
    assert server.objects() == {"file": b"newer"}


def test_another_node_sees_all_once_a_flush_has_ended(server, boot, flush):
    for key in ("changed", "removed"):
        server.put(key, b"old")
    writer, reader, began = boot(), boot(), time.time()
    (writer.path / "changed").write_bytes(b"longer now")
    (writer.path / "added").write_bytes(b"new")
    (writer.path / "removed").unlink()
    with ThreadPoolExecutor() as pool:
        flushed = pool.submit(flush, writer, began, seen_within=2)
        while not flushed.done():
            os.listdir(reader.path), [os.path.exists(reader.path / key) for key in ("changed", "added", "removed")]
            time.sleep(0.05)
    assert flushed.result() == []
    assert not (reader.path / "removed").exists()
    assert files_in(reader.path) == {"changed": b"longer now", "added": b"new"}


def test_ranks_on_several_nodes_find_each_others_files_at_once(server, boot, flush):
    nodes, expected = [boot(settle=3600, job_spans_nodes=True) for _ in range(2)], {}
    for step in range(3):
        for rank, node in enumerate(nodes):
            assert not (node.path / f"ckpt-{step}").exists()
            (node.path / "tmp").mkdir(exist_ok=True)
            assert sorted(os.listdir(node.path / "tmp")) == [str(each) for each in range(rank)]
            expected[f"ckpt-{step}/{rank}"] = data = random.Random(step).randbytes(rank * (2 << 20))
            (node.path / f"tmp/{rank}").write_bytes(data)
        (nodes[0].path / "tmp").rename(nodes[0].path / f"ckpt-{step}")
        assert flush(nodes[0]) == []
        assert not differences(files_in(nodes[1].path), expected)
    assert not differences(server.objects(), expected)


def test_a_rank_goes_on_once_its_upload_has_stalled(server, boot):
    node = boot(patience=1, job_spans_nodes=True)
    with (node.path / "shard").open("wb") as file:
        server.stop()
        file.write(b"weights")
    server.start()
    until(lambda: server.objects() == {"shard": b"weights"})


def test_a_flush_waits_neither_for_earlier_files_nor_for_open_ones(boot, flush):
    node = boot(settle=3600, patience=1)
    (node.path / "earlier").write_bytes(b"1")
    time.sleep(0.1)
    began = time.time()
    with (node.path / "log").open("wb", buffering=0) as log:
        log.write(b"1")
        assert flush(node, began) == []
    assert flush(node, began) == ["log"]


@pytest.mark.parametrize("outage", [signal.SIGKILL, signal.SIGSTOP], ids=["refusing", "silent"])
def test_a_long_outage_fails_a_flush_and_loses_nothing(server, boot, flush, outage):
    server.put("old", b"old")
    node = boot(patience=1)
    assert os.listdir(node.path) == ["old"]
    server.stop() if outage == signal.SIGKILL else server.process.send_signal(outage)
    (node.path / "run").mkdir()
    (node.path / "run/tmp").write_bytes(b"weights")
    (node.path / "run/tmp").rename(node.path / "run/final")
    assert "run/final" in flush(node)
    assert (node.path / "run/final").read_bytes() == b"weights"
    with pytest.raises(OSError, match="Input/output error"):
        (node.path / "old").read_bytes()
    (node.path / "old").unlink()

    node.stop()
    assert {"old", "run/final"} <= set(flush(node))
    server.start() if outage == signal.SIGKILL else server.process.send_signal(signal.SIGCONT)
    (node.home / "patience").write_text("60")
    node.start()
    assert flush(node) == []
    assert server.objects() == {"run/final": b"weights"}


def test_a_process_that_waits_for_the_server_can_be_killed(server, boot):
    server.put("a/file", b"1")
    node = boot(patience=3600)
    server.stop()
    processes.run("timeout", "1", "cat", node.path / "a/file", status=124, within=30)


def test_the_next_pod_sends_what_the_last_one_could_not(tmp_path, server, boot, flush):
    server.put("old", b"old")
    last = boot(settle=3600, parking=tmp_path / "parked")
    (last.path / "run").mkdir()
    (last.path / "run/new").write_bytes(b"new")
    (last.path / "old").unlink()
    last.stop(signal.SIGTERM)
    assert server.objects() == {"old": b"old"}
    assert flush(boot(parking=tmp_path / "parked")) == []
    assert server.objects() == {"run/new": b"new"}
    assert not (tmp_path / "parked").exists()


def test_an_object_is_read_from_many_places_at_once_and_never_mixed_with_its_successor(server, boot):
    server.put("data", data := random.Random(1).randbytes(64 << 20))
    node, offsets = boot(), random.Random(2).sample(range(32 << 20), 40)
    with (node.path / "data").open("rb", buffering=0) as file, ThreadPoolExecutor(8) as pool:
        pieces = pool.map(lambda offset: os.pread(file.fileno(), 100_000, offset), offsets)
        assert [piece == data[at : at + 100_000] for at, piece in zip(offsets, pieces, strict=True)] == [True] * 40
        time.sleep(1)  # The server's times are in seconds.
        server.put("data", bytes(64 << 20))
        with pytest.raises(OSError, match=r"Stale|Input/output"):
            os.pread(file.fileno(), 10, 60 << 20)
    server.put("data", b"short")
    assert (node.path / "data").read_bytes() == b"short"
    server.client.delete_object(Bucket="models", Key="data")
    with pytest.raises(FileNotFoundError):
        (node.path / "data").read_bytes()


def test_programs_that_set_modes_and_times_work_for_users_and_nobody_else_gets_in(tmp_path, server, boot, flush):
    node, source = boot(), write_files(tmp_path / "source", {"a/b": "1", "c": "2"})
    folders = [os.open(each, os.O_RDONLY) for each in (source, node.path)]  # Their parents are root's alone.

    def as_user(group, script, status=0):
        paths = [f"/proc/self/fd/{folder}/" for folder in folders]
        become = {"user": 54321, "group": group, "extra_groups": [], "pass_fds": folders, "cwd": "/"}
        return processes.run("sh", "-ec", script, *paths, status=status, **become)

    try:
        as_user(layout.USERS_GID, 'cp -a "$0". "$1"copy; chmod 755 "$1"copy/c; touch -d 2001-01-01 "$1"copy/c')
        assert "Permission denied" in as_user(54321, 'cat "$1"copy/c', status=1).err
    finally:
        for folder in folders:
            os.close(folder)
    shutil.copytree(source, node.path / "tree")
    until(lambda: len(server.objects()) == 4)
    assert server.objects() == {"copy/a/b": b"1", "copy/c": b"2", "tree/a/b": b"1", "tree/c": b"2"}


def test_a_name_is_kept_as_it_is_or_refused_at_once(server, boot, flush):
    node, names = boot(), {"full／width", "‛quoted", "␊", " space ", "a]b[c", "a:b,c", "a\\b", "%41", "..."}  # noqa: RUF001
    for name in names:
        (node.path / name).write_text(name)
    for name, number in (("a\nb", errno.EILSEQ), (os.fsdecode(b"\xff"), errno.EILSEQ), ("a" * 256, errno.ENAMETOOLONG)):
        with pytest.raises(OSError, match=os.strerror(number)):
            (node.path / name).touch()
    assert flush(node) == []
    assert server.objects() == files_in(boot().path) == {name: name.encode() for name in names}


def test_what_rclones_mount_left_unsent_is_sent(tmp_path, server, flush):
    node = Node(tmp_path / "node", server)
    mount = ["rclone", "mount", "models:models", node.path, f"--config={node.home}/rclone.conf"]
    flags = [f"--cache-dir={node.cache}", "--vfs-cache-mode=writes", "--vfs-write-back=0s", "--low-level-retries=1"]
    node.process = processes.Process([*mount, *flags], env=with_node_programs(), stderr=subprocess.DEVNULL)
    try:
        until(lambda: os.path.ismount(node.path), pause=0.05)
        (node.path / "run").mkdir()
        expected = {f"run/{step}.pt": bytes([step]) * (1 << 20) for step in range(5)}
        for name, data in expected.items():
            (node.path / "run/tmp").write_bytes(data)
            (node.path / "run/tmp").replace(node.path / name)
        assert files_in(node.path) == expected
        node.stop()
        (node.cache / "vfsMeta/models/models/run/4.pt").write_bytes(b"")  # As when it is killed in mid-write.
        node.start()
        assert flush(node) == []
    finally:
        node.stop()
    assert not differences(server.objects(), expected)
    assert not files_in(node.cache)
