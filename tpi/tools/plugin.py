"""The life of a Pulumi plugin's process."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

import grpc

Servicer = TypeVar("Servicer")


def serve(register: Callable[[Servicer, grpc.Server], None], servicer: Servicer, threads: int) -> NoReturn:
    """Tell the engine a port, and answer on it until the engine sends SIGINT or dies."""
    engine = os.getppid()
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    server = grpc.server(ThreadPoolExecutor(threads), options=[("grpc.max_receive_message_length", 400 << 20)])
    register(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    while os.getppid() == engine:
        server.wait_for_termination(0.2)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # Nobody will record what our children do from here on.
    os._exit(0)
