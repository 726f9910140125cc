"""Measuring the bandwidth between two nodes: one is asked to receive, and then the other to send to it."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tpi.errors import TpiError
from tpi.files import CHUNK
from tpi.formats.wire import Message, Wire

SECONDS = 2
STREAMS = 8  # One is bound by a core, and by a cloud's limit for a flow.
_PATIENCE = 60


def _perftest(request: Message, port: int) -> list[str]:
    if not shutil.which("ib_write_bw"):
        raise TpiError("It has no ib_write_bw. Add `perftest` to the stack's `packages`.")
    device = [f"--ib-dev={request['device']}", f"--ib-port={int(request['number'])}", f"--port={port}"]
    return ["ib_write_bw", *device, f"--duration={SECONDS * 2}", "--report_gbits", "--CPU-freq"]


def receive(request: Message, wire: Wire) -> None:
    """Replies with its port. Over TCP it then replies with what arrived; over RDMA it waits for the client to go."""
    with socket.create_server(("", 0), backlog=STREAMS) as server:
        port, token = server.getsockname()[1], os.urandom(16)
        if not request.get("device"):
            wire.send({"port": port, "token": token.hex()})
            server.settimeout(_PATIENCE)
            with ThreadPoolExecutor(STREAMS) as pool:
                streams = list(pool.map(lambda _: _drain(server, token), range(STREAMS)))
            took = max(end for _, _, end in streams) - min(start for _, start, _ in streams)
            wire.send({"gbits": sum(size for size, _, _ in streams) * 8 / 1e9 / took})
            return
    with subprocess.Popen(_perftest(request, port), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wire.send({"port": port})
            wire.receive()
        finally:
            process.kill()


def _drain(server: socket.socket, token: bytes) -> tuple[int, float, float]:
    with server.accept()[0] as stream:
        stream.settimeout(_PATIENCE)
        start, size, buffer = time.monotonic(), 0, bytearray(CHUNK)
        if stream.recv(len(token), socket.MSG_WAITALL) != token:
            raise TpiError("Something else connected to the port of the measurement. Try again.")
        while received := stream.recv_into(buffer):
            size += received
        return size, start, time.monotonic()


def send(request: Message) -> Message:
    if request.get("device"):
        return {"gbits": _send_by_rdma(request)}

    def fill(_: int) -> None:
        with socket.create_connection((request["to"], request["port"]), timeout=10) as stream:
            stream.sendall(bytes.fromhex(request["token"]))
            end, block = time.monotonic() + SECONDS, bytes(CHUNK)
            while time.monotonic() < end:
                stream.sendall(block)

    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(fill, range(STREAMS)))
    return {}


def _send_by_rdma(request: Message) -> float:
    """The other end takes a moment to listen."""
    command, said = [*_perftest(request, int(request["port"])), request["to"]], "it did not end"
    with contextlib.suppress(subprocess.TimeoutExpired):
        for _attempt in range(20):
            done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE)
            if (average := average_of(done.stdout)) is not None:
                return average
            if "Couldn't connect" not in (said := " ".join(done.stderr.split())):
                break
            time.sleep(0.5)
    raise TpiError(f"ib_write_bw failed: {said[-300:]}")


def average_of(report: str) -> float | None:
    """Its row has the size, the iterations, the peak, the average and the rate of messages."""
    row = re.search(r"^ *\d+ +\d+ +[\d.]+ +([\d.]+)\s+[\d.]+", report, re.M)
    return float(row[1]) if row else None
