"""A job's events, workers and metrics, as they are stored and as clients get them. See docs/monitoring.md."""

from typing import Literal, TypedDict, get_args

from tpi.formats.gpus import IndexedDescription
from tpi.formats.job_record import Resources

WorkerReading = Literal[
    "cpu_cores",
    "memory_bytes",
    "network_in_bytes_per_second",
    "network_out_bytes_per_second",
    "fabric_in_bytes_per_second",
    "fabric_out_bytes_per_second",
]
GpuReading = Literal[
    "utilization_percent",
    "temperature_celsius",
    "memory_used_bytes",
    "memory_free_bytes",
    "power_watts",
    "encoder_percent",
    "decoder_percent",
]
WORKER_READINGS: tuple[WorkerReading, ...] = get_args(WorkerReading)


class StoredEvent(TypedDict):
    """A line of `attempts/N/events.jsonl`."""

    format: int
    at: float
    kind: str
    message: str
    worker: int | None
    node: str | None


class Event(TypedDict):
    id: str  # The same from one reading to the next.
    time: str | None
    kind: str
    message: str
    attempt: int | None
    status: str | None
    worker: int | None
    node: str | None


class WorkerHardware(TypedDict):
    """A worker's node, with the GPUs that the job has there."""

    cpu_model: str | None
    cpus: int | None
    memory_mb: int | None
    gpu_model: str | None
    placeholder_gpus: bool
    gpus: list[IndexedDescription]


class MetricsHeader(TypedDict):
    """The first line of `attempts/N/workers/RANK/metrics.jsonl`. Each other line is a Row."""

    format: int
    hardware: WorkerHardware


# The end and the length of the time that a sample covers, WORKER_READINGS, and then a `gpus.Reading` for each GPU.
Row = list[float | None]


class GpuSample(TypedDict):
    index: int
    utilization_percent: float | None
    temperature_celsius: float | None
    memory_used_bytes: float | None
    memory_free_bytes: float | None
    power_watts: float | None
    encoder_percent: float | None
    decoder_percent: float | None


class Sample(TypedDict):
    """A Row as clients get it."""

    time: str | None
    seconds: float
    cpu_cores: float | None
    memory_bytes: float | None
    network_in_bytes_per_second: float | None
    network_out_bytes_per_second: float | None
    fabric_in_bytes_per_second: float | None
    fabric_out_bytes_per_second: float | None
    gpus: list[GpuSample]


class Worker(TypedDict):
    id: int
    status: str
    attempt: int
    node: str
    command: str | None
    allocation: Resources | None
    hardware: WorkerHardware
    use: Sample | None  # The latest, while it runs.


class WorkerHistory(TypedDict):
    id: int
    node: str
    hardware: WorkerHardware | None
    samples: list[Sample]
