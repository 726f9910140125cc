"""Writing and reading a worker's history of readings. `tpi.formats.job_monitoring` has the format."""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TypedDict

from tpi import __version__
from tpi.errors import TpiError
from tpi.files import write_atomic
from tpi.formats import gpus, parsing
from tpi.formats.descriptor import Node
from tpi.formats.job_monitoring import WORKER_READINGS, GpuSample, MetricsHeader, Row, Sample, WorkerHardware
from tpi.formats.parsing import Damaged
from tpi.node.jobs.json_lines import whole_lines
from tpi.text import timestamp

log = logging.getLogger(__name__)

FORMAT = 1
# At MOST samples, all but the RECENT ones are merged into at most OLDER.
MOST, RECENT, OLDER = 1200, 450, 400
_PEAKS = {"memory_bytes": max, "temperature_celsius": max, "memory_used_bytes": max, "memory_free_bytes": min}
_IN_A_ROW = {int, float, type(None)}


class _Version(TypedDict):
    format: int


def as_configured(node: Node | None, placeholder_gpus: bool) -> WorkerHardware:
    """A worker's hardware, as far as the descriptor knows it."""
    return {
        "cpu_model": None,
        "cpus": node.cpus if node else None,
        "memory_mb": node.memory_mb if node else None,
        "gpu_model": node.gpu_model if node else None,
        "placeholder_gpus": placeholder_gpus,
        "gpus": [],
    }


def end_of(row: Row) -> float:
    """When the time that a sample covers ends."""
    return row[0] or 0


def seconds_of(row: Row) -> float:
    """The length of the time that a sample covers."""
    return row[1] or 0


def _line(value: MetricsHeader | Row) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def rounded(values: Iterable[float | None]) -> Row:
    return [None if value is None else round(value, 3 if value < 1000 else None) for value in values]


def _merge(rows: list[Row]) -> Row:
    """One row for several: means by time, but peaks of memory and of temperature, which a mean would hide."""
    if len(rows) == 1:
        return rows[0]
    names, merged = WORKER_READINGS + gpus.READINGS * (len(rows[0]) // len(gpus.READINGS)), list[float | None]()
    spans = list(map(seconds_of, rows))
    for column, name in zip(range(2, len(rows[0])), names, strict=False):
        known = [(value, span) for row, span in zip(rows, spans, strict=True) if (value := row[column]) is not None]
        if not known:
            merged.append(None)
        elif name in _PEAKS:
            merged.append(_PEAKS[name](value for value, _ in known))
        else:
            merged.append(sum(value * span for value, span in known) / (sum(span for _, span in known) or 1))
    return [end_of(rows[-1]), round(sum(spans), 3), *rounded(merged)]


def _grouped(rows: list[Row], width: float) -> list[list[Row]]:
    return [list(group) for _, group in groupby(rows, lambda row: end_of(row) // width)]


def thinned(rows: list[Row], most: int) -> list[Row]:
    """The rows merged into equal stretches of time, whose length is a power of two, so none is ever split again."""
    if len(rows) <= most:
        return rows
    width = 2.0 ** math.ceil(math.log2(max(1, abs(end_of(rows[-1]) - end_of(rows[0]))) / max(1, most - 1)))
    while len(groups := _grouped(rows, width)) > most:
        width *= 2
        if width > 4 * max(map(end_of, rows)):  # The clock was set back, again and again.
            return [_merge(rows)]
    return list(map(_merge, groups))


class Writer:
    """Keeps one worker's file, and thins it as it grows. A full disk costs the job only samples."""

    def __init__(self, file: Path, hardware: WorkerHardware) -> None:
        self._file, self._header, self._count = file, _line({"format": FORMAT, "hardware": hardware}), 0
        self._has_failed = False
        try:
            write_atomic(file, self._header, durable=False)
        except OSError as error:
            self._log_once(error)

    def add(self, row: Row) -> None:
        try:
            if self._count >= MOST or not self._file.exists():
                rows = read(self._file)[1]
                rows = thinned(rows[:-RECENT], OLDER) + rows[-RECENT:]
                write_atomic(self._file, self._header + "".join(map(_line, rows)), durable=False)
                self._count = len(rows)
            self._count += 1
            with self._file.open("a") as file:
                file.write(_line(row))
        except OSError as error:
            self._log_once(error)

    def _log_once(self, error: OSError) -> None:
        if not self._has_failed:
            log.warning("Samples for %s are being lost: %s", self._file, error)
        self._has_failed = True


def read(file: Path, *, latest: bool = False) -> tuple[WorkerHardware | None, list[Row]]:
    """The hardware and the samples, less what a crash has damaged. With `latest`, only the last few are read."""
    if not (lines := whole_lines(file, last_bytes=4096 if latest else None)):
        return None, []
    try:
        if parsing.loads(_Version, lines[0], file)["format"] > FORMAT:
            raise TpiError(f"{file} was written by a later tpi than {__version__}.")
        hardware = parsing.loads(MetricsHeader, lines[0], file)["hardware"]
    except Damaged as error:
        log.debug("%s", error)
        return None, []
    length = 2 + len(WORKER_READINGS) + len(gpus.READINGS) * len(hardware["gpus"])
    return hardware, [row for row in map(_row, lines[1:]) if len(row) == length]


def _row(line: bytes) -> Row:
    """Empty if the line is damaged. Checked by hand, since `parsing` would be slow for a million numbers."""
    try:
        row = json.loads(line)
    except ValueError:
        return []
    return row if isinstance(row, list) and _IN_A_ROW.issuperset(map(type, row)) else []


def samples(hardware: WorkerHardware, rows: Iterable[Row]) -> Iterator[Sample]:
    """Rows as clients get them."""
    for row in rows:
        values = iter(row[2:])
        yield Sample(
            time=timestamp(end_of(row)),
            seconds=seconds_of(row),
            cpu_cores=next(values),
            memory_bytes=next(values),
            network_in_bytes_per_second=next(values),
            network_out_bytes_per_second=next(values),
            fabric_in_bytes_per_second=next(values),
            fabric_out_bytes_per_second=next(values),
            gpus=[_gpu_sample(gpu["index"], values) for gpu in hardware["gpus"]],
        )


def _gpu_sample(index: int, values: Iterator[float | None]) -> GpuSample:
    return GpuSample(
        index=index,
        utilization_percent=next(values),
        temperature_celsius=next(values),
        memory_used_bytes=next(values),
        memory_free_bytes=next(values),
        power_watts=next(values),
        encoder_percent=next(values),
        decoder_percent=next(values),
    )
