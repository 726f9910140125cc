"""What a worker is told of its hardware, and how far it holds jobs to their share of it."""

from typing import Literal, TypedDict

# Whether jobs are held to what they were given. While `waiting`, jobs that run are in the way.
Held = Literal["yes", "no", "waiting"]


class WorkerSettings(TypedDict):
    """`/etc/tpi/confinement.json`, which the deploys write."""

    node: str
    cpus: int
    gpus: int
    gpu_vendor: str
    placeholders: bool


class Confinement(TypedDict):
    """What a worker found as its slurmd last started."""

    gpus: Held
    cores: Held


class CoreLayout(TypedDict):
    sockets: int
    cores: int  # Of each socket.
    threads: int  # Of each core.


class Cores(TypedDict):
    """`cluster/cores/NODE.json` on the state volume, of a worker whose cores are real."""

    layout: CoreLayout
    near_gpus: list[str]  # For each GPU, Slurm's numbers for the cores of its socket. Empty unless all are known.
