import os
import socket
from unittest import mock

from tpi.node.storage.bucket_mount import fuse


def test_requests_are_answered_in_turn_while_no_thread_can_be_started(tmp_path, monkeypatch, caplog):
    kernel, device = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    start = mock.Mock()
    monkeypatch.setattr(fuse.threading.Thread, "start", start)
    with kernel, device:
        with mock.patch.object(os, "open", return_value=device.fileno()), mock.patch("ctypes.CDLL") as libc:
            libc.return_value.mount.return_value = 0
            session = fuse.Session(tmp_path, {fuse.GETATTR: lambda _: b"reply"})
        start.side_effect = RuntimeError("can't start new thread")
        for unique in (1, 2):
            kernel.send(fuse._IN.pack(fuse._IN.size, fuse.GETATTR, unique, fuse.ROOT, 0, 0, 0, 0))
        session._serve()  # As its first thread. It ends when there is nothing more to read.
        replies = [kernel.recv(100) for _ in range(2)]
    assert replies == [fuse._OUT.pack(fuse._OUT.size + 5, 0, unique) + b"reply" for unique in (1, 2)]
    assert start.call_count == 3  # It tries again with each request.
    assert caplog.text.count("can't start new thread") == 1
