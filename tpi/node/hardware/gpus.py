"""Reading GPUs: NVIDIA's through NVML, and AMD's through the files of the amdgpu driver.

A driver can hang or crash its caller, so only a process that nothing waits for may use these.
"""

import contextlib
import ctypes
import re
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any, Protocol

from tpi.errors import TpiError
from tpi.files import read_number, read_or_nothing

READINGS = (
    "utilization_percent",
    "temperature_celsius",
    "memory_used_bytes",
    "memory_free_bytes",
    "power_watts",
    "encoder_percent",
    "decoder_percent",
)

Reading = tuple[float | None, ...]  # In the order of READINGS. None where the GPU does not say.


class Gpus(Protocol):
    def count(self) -> int: ...

    def describe(self, index: int) -> dict[str, Any]: ...

    def read(self, index: int) -> Reading: ...

    def condition(self, index: int) -> dict[str, Any]:
        """`lost`, `uncorrected` (memory errors since its last reset) and `out_of_spares` (rows of memory)."""


def of(vendor: str | None) -> Gpus | None:
    """None if this machine has no way to read them. Raises TpiError if it has, and the driver is broken."""
    with contextlib.suppress(OSError):
        return Amd() if vendor == "amd" else Nvidia() if vendor == "nvidia" else None
    return None


class _Memory(ctypes.Structure):
    _fields_ = (("version", c_uint), *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")))


class Nvidia:
    """NVML numbers the GPUs by their PCI address, as CUDA does those of one model."""

    _BROKEN = {9: "is not loaded", 18: "does not match its library, as after an upgrade"}
    _GPU_IS_LOST, _RESET_REQUIRED = 15, 16
    _UNCORRECTED, _SINCE_RESET = 1, 0

    def __init__(self, library: str = "libnvidia-ml.so.1") -> None:
        self._nvml = ctypes.CDLL(library)
        self._require("Init_v2")

    def _require(self, function: str, *arguments: Any) -> None:
        if code := self._call(function, *arguments):
            raise TpiError(f"NVIDIA's driver {self._BROKEN.get(code, f'fails with NVML error {code}')}")

    def _call(self, function: str, *arguments: Any) -> int:
        """0, or NVML's error."""
        found = getattr(self._nvml, f"nvml{function}", None)
        return int(found(*arguments)) if found else -1

    def _ask(self, index: int, function: str, *arguments: Any) -> int:
        handle = c_void_p()
        failed = self._call("DeviceGetHandleByIndex_v2", index, byref(handle))
        return failed or self._call(f"DeviceGet{function}", handle, *arguments)

    def _number(self, index: int, function: str, *before: int, further: int = 0) -> int | None:
        """The first that the function gives. There is room for a structure of two."""
        values = (c_uint * 2)()
        return None if self._ask(index, function, *before, values, *[byref(c_uint())] * further) else int(values[0])

    def _text(self, index: int, function: str) -> str | None:
        buffer = ctypes.create_string_buffer(96)
        return None if self._ask(index, function, buffer, len(buffer)) else buffer.value.decode(errors="replace")

    def _memory(self, index: int) -> tuple[int | None, int | None, int | None]:
        """Total, used and free. The first version counts what the driver has reserved as used."""
        memory, older = _Memory(ctypes.sizeof(_Memory) | 2 << 24), (c_ulonglong * 3)()
        if not self._ask(index, "MemoryInfo_v2", byref(memory)):
            return memory.total, memory.used, memory.free
        return (None, None, None) if self._ask(index, "MemoryInfo", older) else (older[0], older[2], older[1])

    def count(self) -> int:
        self._require("DeviceGetCount_v2", byref(count := c_uint()))
        return count.value

    def describe(self, index: int) -> dict[str, Any]:
        driver, pci = ctypes.create_string_buffer(80), ctypes.create_string_buffer(68)  # It starts with the address.
        self._call("SystemGetDriverVersion", driver, len(driver))
        self._ask(index, "PciInfo_v3", pci)
        return {
            "model": self._text(index, "Name"),
            "uuid": self._text(index, "UUID"),
            "pci": pci.value.decode(errors="replace").lower() or None,
            "memory_bytes": self._memory(index)[0],
            "driver": driver.value.decode(errors="replace") or None,
        }

    def read(self, index: int) -> Reading:
        milliwatts = self._number(index, "PowerUsage")
        return (
            self._number(index, "UtilizationRates"),
            self._number(index, "Temperature", 0),
            *self._memory(index)[1:],
            milliwatts and milliwatts / 1000,
            self._number(index, "EncoderUtilization", further=1),
            self._number(index, "DecoderUtilization", further=1),
        )

    def condition(self, index: int) -> dict[str, Any]:
        errors, failure = c_ulonglong(), c_uint()
        code = self._ask(index, "TotalEccErrors", self._UNCORRECTED, self._SINCE_RESET, byref(errors))
        self._ask(index, "RemappedRows", *[byref(c_uint())] * 3, byref(failure))
        lost = code in (self._GPU_IS_LOST, self._RESET_REQUIRED)
        return {"lost": lost, "uncorrected": errors.value, "out_of_spares": bool(failure.value)}


class Amd:
    """ROCm numbers the GPUs in the order in which the driver found them, which is that of their render nodes."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        nodes = root.glob("sys/bus/pci/drivers/amdgpu/*/drm/renderD*")
        ours = [node for node in nodes if (root / "dev/dri" / node.name).exists()]  # A pod has only some.
        self._devices = [node.parents[1] for node in sorted(ours, key=lambda node: int(node.name[7:]))]

    def _first(self, index: int, *patterns: str, per_unit: int = 1) -> float | None:
        files = (file for pattern in patterns for device in self._devices[index:][:1] for file in device.glob(pattern))
        found = next((value for file in files if (value := read_number(file)) is not None), None)
        return found if per_unit == 1 or found is None else found / per_unit

    def count(self) -> int:
        return len(self._devices)

    def describe(self, index: int) -> dict[str, Any]:
        device = self._devices[index] if index < self.count() else None
        return {
            "model": device and (read_or_nothing(device / "product_name").strip() or None),
            "uuid": device and (read_or_nothing(device / "unique_id").strip() or None),
            "pci": device and device.name,
            "memory_bytes": self._first(index, "mem_info_vram_total"),
            "driver": read_or_nothing(self._root / "sys/module/amdgpu/version").strip() or None,
        }

    def read(self, index: int) -> Reading:
        """Some have only the junction's sensor, and only momentary power. Instinct's video engine only decodes."""
        used, total = self._first(index, "mem_info_vram_used"), self._first(index, "mem_info_vram_total")
        return (
            self._first(index, "gpu_busy_percent"),
            self._first(index, "hwmon/*/temp1_input", "hwmon/*/temp2_input", per_unit=1000),
            used,
            None if used is None or total is None else total - used,
            self._first(index, "hwmon/*/power1_average", "hwmon/*/power1_input", per_unit=1_000_000),
            None,
            self._first(index, "vcn_busy_percent"),
        )

    def condition(self, index: int) -> dict[str, Any]:
        counts = "\n".join(map(read_or_nothing, self._devices[index].glob("ras/*_err_count")))
        uncorrected = sum(map(int, re.findall(r"^ue: (\d+)$", counts, re.M)))
        return {"lost": False, "uncorrected": uncorrected, "out_of_spares": False}


def survey(vendor: str) -> dict[str, Any]:
    """`gpus` is None if they cannot be read, and `error` says if that is the driver's fault."""
    try:
        gpus = of(vendor)
        return {"gpus": gpus and [gpus.describe(n) | gpus.condition(n) for n in range(gpus.count())], "error": None}
    except TpiError as error:
        return {"gpus": None, "error": str(error)}
