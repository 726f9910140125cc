"""A worker's samples over a stretch of time, boiled down."""

import statistics
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from tpi import text
from tpi.formats.job_monitoring import Sample, WorkerHistory, WorkerReading
from tpi.formats.job_status import Job

NEARLY_FULL = 0.9


class Use(NamedTuple):
    """Means over time, and peaks of memory and temperature. None stands for no readings."""

    worker: int
    node: str
    seconds: float
    cores: float | None
    memory: float | None
    network: float | None  # Bytes a second, the lesser of in and out: a download is no exchange between ranks.
    fabric: float | None
    gpus: dict[int, float]  # The percent of the time that each was busy.
    hottest: float | None

    @property
    def gpu(self) -> float | None:
        return statistics.fmean(self.gpus.values()) if self.gpus else None

    @property
    def name(self) -> str:
        return f"worker {self.worker} ({self.node})"


def moment(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _mean(values: Iterable[tuple[float | None, float]]) -> float | None:
    known = [(value, seconds) for value, seconds in values if value is not None and seconds > 0]
    return sum(value * seconds for value, seconds in known) / sum(seconds for _, seconds in known) if known else None


def _peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _use(worker: WorkerHistory, samples: list[Sample]) -> Use:
    def mean(reading: WorkerReading) -> float | None:
        return _mean((sample[reading], sample["seconds"]) for sample in samples)

    def both_ways(inward: WorkerReading, outward: WorkerReading) -> float | None:
        received, sent = mean(inward), mean(outward)
        return None if received is None or sent is None else min(received, sent)

    busy = {
        gpu["index"]: _mean((sample["gpus"][place]["utilization_percent"], sample["seconds"]) for sample in samples)
        for place, gpu in enumerate(samples[0]["gpus"])
    }
    return Use(
        worker["id"],
        worker["node"],
        sum(sample["seconds"] for sample in samples),
        mean("cpu_cores"),
        _peak(sample["memory_bytes"] for sample in samples),
        both_ways("network_in_bytes_per_second", "network_out_bytes_per_second"),
        both_ways("fabric_in_bytes_per_second", "fabric_out_bytes_per_second"),
        {index: percent for index, percent in busy.items() if percent is not None},
        _peak(gpu["temperature_celsius"] for sample in samples for gpu in sample["gpus"]),
    )


def between(workers: list[WorkerHistory], start: float = 0, end: float = float("inf")) -> list[Use]:
    """Of each worker that has samples from that time."""
    found = []
    for worker in workers:
        if samples := [each for each in worker["samples"] if each["time"] and start < moment(each["time"]) <= end]:
            found.append(_use(worker, samples))
    return found


def memory_peak(job: Job, uses: list[Use]) -> tuple[float, str] | None:
    """The share of its memory that the fullest worker had in use, and that as a sentence."""
    fullest = max(uses, key=lambda use: use.memory or 0, default=None)
    if not fullest or not fullest.memory or not job["resources"] or not (limit := job["resources"]["memory_mb"] << 20):
        return None
    where = f" on {fullest.name}" if len(uses) > 1 else ""
    said = f"The most memory that was sampled{where} is {text.size(fullest.memory)}, of its {text.size(limit)}."
    return fullest.memory / limit, said
