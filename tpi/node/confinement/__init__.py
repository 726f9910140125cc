"""Holding jobs to their GPUs and cores, and SSH sessions to their owner's job."""

from pathlib import Path

from tpi.formats import parsing
from tpi.formats.confinement import Confinement, WorkerSettings

SETTINGS = Path("/etc/tpi/confinement.json")
REPORT = Path("/run/tpi-confinement.json")
GPU_VARIABLES = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}


def read_settings() -> WorkerSettings | None:
    """None on a node that is no worker."""
    return parsing.read(WorkerSettings, SETTINGS)


def read_report() -> Confinement | None:
    """None until slurmd has started."""
    return parsing.read(Confinement, REPORT)
