"""What a node reports of its GPUs. A value is None where the GPU or its driver does not tell."""

from typing import NamedTuple, Required, TypedDict


class Description(TypedDict):
    model: str | None
    uuid: str | None
    pci: str | None  # Its address, such as 0000:1c:00.0.
    memory_bytes: int | None
    driver: str | None  # The driver's version.


class IndexedDescription(TypedDict, total=False):
    """A GPU in the first line of a worker's metrics. One that cannot be read has only its `index`."""

    index: Required[int]  # On its node.
    model: str | None
    uuid: str | None
    pci: str | None
    memory_bytes: int | None
    driver: str | None


class Condition(TypedDict):
    lost: bool  # It does not answer, or needs a reset.
    uncorrected: int  # Memory errors since its last reset.
    out_of_spares: bool  # It has no spare rows of memory left.


class SurveyedGpu(Description, Condition):
    pass


class Survey(TypedDict):
    """What `tpi-node gpus VENDOR` prints."""

    gpus: list[SurveyedGpu] | None  # None if they cannot be read.
    error: str | None  # Why not, if that is the driver's fault.


class Reading(NamedTuple):
    """One GPU's use at one moment. A worker's metrics store the values in this order."""

    utilization_percent: float | None = None
    temperature_celsius: float | None = None
    memory_used_bytes: float | None = None
    memory_free_bytes: float | None = None
    power_watts: float | None = None
    encoder_percent: float | None = None
    decoder_percent: float | None = None


READINGS: tuple[str, ...] = Reading._fields
