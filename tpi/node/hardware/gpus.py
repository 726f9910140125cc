"""Reading GPUs: NVIDIA's through NVML, and AMD's through the files of the amdgpu driver.

A driver can hang or crash its caller, so only a process that nothing waits for may use these.
"""

import ctypes
import logging
import re
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from pathlib import Path
from typing import Protocol

from tpi.errors import TpiError
from tpi.files import read_number, read_or_empty
from tpi.formats.gpus import Condition, Description, Reading, Survey, SurveyedGpu

log = logging.getLogger(__name__)


class Reader(Protocol):
    """Reads the GPUs of one vendor, each by its index on the node."""

    def count(self) -> int: ...

    def describe(self, index: int) -> Description: ...

    def read(self, index: int) -> Reading: ...

    def condition(self, index: int) -> Condition: ...


def reader_for(vendor: str | None) -> Reader | None:
    """None if this machine has no way to read such GPUs. Raises TpiError if it has, and the driver is broken."""
    try:
        if vendor == "amd":
            return Amd()
        if vendor == "nvidia":
            return Nvidia()
    except OSError as error:  # The daemon asks every minute, and its report already shows what is unchecked.
        log.debug("The GPUs cannot be read: %s", error)
    return None


def survey(vendor: str) -> Survey:
    """Describe each GPU and its condition, for the health checks."""
    try:
        reader = reader_for(vendor)
        if not reader:
            return {"gpus": None, "error": None}
        gpus: list[SurveyedGpu] = [{**reader.describe(n), **reader.condition(n)} for n in range(reader.count())]
    except TpiError as error:
        return {"gpus": None, "error": str(error)}
    return {"gpus": gpus, "error": None}


class _Memory(ctypes.Structure):
    """nvmlMemory_v2_t."""

    _fields_ = (("version", c_uint), *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")))


class Nvidia:
    """Reads NVIDIA's GPUs. NVML numbers them by their PCI address, as CUDA does those of one model."""

    _BROKEN = {9: "is not loaded", 18: "does not match its library, as after an upgrade"}
    _GPU_IS_LOST, _RESET_REQUIRED = 15, 16
    _UNCORRECTED, _SINCE_RESET = 1, 0

    def __init__(self, library: str = "libnvidia-ml.so.1") -> None:
        self._nvml = ctypes.CDLL(library)
        self._require("Init_v2")

    def _require(self, function: str, *arguments: object) -> None:
        if code := self._call(function, *arguments):
            raise TpiError(f"NVIDIA's driver {self._BROKEN.get(code, f'fails with NVML error {code}')}")

    def _call(self, function: str, *arguments: object) -> int:
        """0, or NVML's error."""
        found = getattr(self._nvml, f"nvml{function}", None)
        return int(found(*arguments)) if found else -1

    def _get(self, index: int, function: str, *arguments: object) -> int:
        """Call one of the nvmlDeviceGet functions on a GPU. Gives 0, or NVML's error."""
        handle = c_void_p()
        failed = self._call("DeviceGetHandleByIndex_v2", index, byref(handle))
        return failed or self._call(f"DeviceGet{function}", handle, *arguments)

    def _number(self, index: int, function: str, *inputs: int, extra_outputs: int = 0) -> int | None:
        """The first number that the function gives. There is room for a structure of two."""
        values = (c_uint * 2)()
        ignored = [byref(c_uint()) for _ in range(extra_outputs)]
        if self._get(index, function, *inputs, values, *ignored):
            return None
        return int(values[0])

    def _text(self, index: int, function: str) -> str | None:
        buffer = ctypes.create_string_buffer(96)
        return None if self._get(index, function, buffer, len(buffer)) else buffer.value.decode(errors="replace")

    def _memory(self, index: int) -> tuple[int | None, int | None, int | None]:
        """Total, used and free. The first version counts what the driver has reserved as used."""
        memory, older = _Memory(ctypes.sizeof(_Memory) | 2 << 24), (c_ulonglong * 3)()
        if not self._get(index, "MemoryInfo_v2", byref(memory)):
            return memory.total, memory.used, memory.free
        if self._get(index, "MemoryInfo", older):
            return None, None, None
        total, free, used = older
        return total, used, free

    def count(self) -> int:
        count = c_uint()
        self._require("DeviceGetCount_v2", byref(count))
        return count.value

    def describe(self, index: int) -> Description:
        driver, pci = ctypes.create_string_buffer(80), ctypes.create_string_buffer(68)  # It starts with the address.
        self._call("SystemGetDriverVersion", driver, len(driver))
        self._get(index, "PciInfo_v3", pci)
        return {
            "model": self._text(index, "Name"),
            "uuid": self._text(index, "UUID"),
            "pci": pci.value.decode(errors="replace").lower() or None,
            "memory_bytes": self._memory(index)[0],
            "driver": driver.value.decode(errors="replace") or None,
        }

    def read(self, index: int) -> Reading:
        milliwatts = self._number(index, "PowerUsage")
        _, used, free = self._memory(index)
        return Reading(
            utilization_percent=self._number(index, "UtilizationRates"),
            temperature_celsius=self._number(index, "Temperature", 0),
            memory_used_bytes=used,
            memory_free_bytes=free,
            power_watts=milliwatts and milliwatts / 1000,
            encoder_percent=self._number(index, "EncoderUtilization", extra_outputs=1),
            decoder_percent=self._number(index, "DecoderUtilization", extra_outputs=1),
        )

    def condition(self, index: int) -> Condition:
        errors, failure = c_ulonglong(), c_uint()
        code = self._get(index, "TotalEccErrors", self._UNCORRECTED, self._SINCE_RESET, byref(errors))
        self._get(index, "RemappedRows", *[byref(c_uint())] * 3, byref(failure))
        lost = code in (self._GPU_IS_LOST, self._RESET_REQUIRED)
        return {"lost": lost, "uncorrected": errors.value, "out_of_spares": bool(failure.value)}


class Amd:
    """Reads AMD's GPUs. ROCm numbers them in the order of their render nodes, in which the driver found them."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        nodes = root.glob("sys/bus/pci/drivers/amdgpu/*/drm/renderD*")
        usable = [node for node in nodes if (root / "dev/dri" / node.name).exists()]  # A pod has only some.
        usable.sort(key=lambda node: int(node.name.removeprefix("renderD")))
        self._devices = [node.parents[1] for node in usable]

    def _number(self, index: int, *patterns: str, per_unit: int = 1) -> float | None:
        """The number in the first of a GPU's files that matches one of the patterns."""
        if index >= self.count():
            return None
        for pattern in patterns:
            for file in self._devices[index].glob(pattern):
                if (value := read_number(file)) is not None:
                    return value if per_unit == 1 else value / per_unit
        return None

    def count(self) -> int:
        return len(self._devices)

    def describe(self, index: int) -> Description:
        driver = read_or_empty(self._root / "sys/module/amdgpu/version").strip() or None
        if index >= self.count():
            return {"model": None, "uuid": None, "pci": None, "memory_bytes": None, "driver": driver}
        device = self._devices[index]
        return {
            "model": read_or_empty(device / "product_name").strip() or None,
            "uuid": read_or_empty(device / "unique_id").strip() or None,
            "pci": device.name,
            "memory_bytes": read_number(device / "mem_info_vram_total"),
            "driver": driver,
        }

    def read(self, index: int) -> Reading:
        """Some have only the junction's sensor, and only momentary power. Instinct's video engine only decodes."""
        used, total = self._number(index, "mem_info_vram_used"), self._number(index, "mem_info_vram_total")
        return Reading(
            utilization_percent=self._number(index, "gpu_busy_percent"),
            temperature_celsius=self._number(index, "hwmon/*/temp1_input", "hwmon/*/temp2_input", per_unit=1000),
            memory_used_bytes=used,
            memory_free_bytes=None if used is None or total is None else total - used,
            power_watts=self._number(index, "hwmon/*/power1_average", "hwmon/*/power1_input", per_unit=1_000_000),
            decoder_percent=self._number(index, "vcn_busy_percent"),
        )

    def condition(self, index: int) -> Condition:
        counts = "\n".join(map(read_or_empty, self._devices[index].glob("ras/*_err_count")))
        uncorrected = sum(map(int, re.findall(r"^ue: (\d+)$", counts, re.M)))
        return {"lost": False, "uncorrected": uncorrected, "out_of_spares": False}
