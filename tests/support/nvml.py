"""Stands in for NVIDIA's library, with the signatures and structures of nvml.h. GPU N reads N more than the first.

Its faults come from the file that it was built for: `init CODE`, `count N`, `lost GPU` or `errors GPU COUNT`.
"""

import shutil
import subprocess

from tpi.tools import system

_SOURCE = r"""
#include <stdio.h>
#include <string.h>
#define GPU ((unsigned) ((long) device - 1))
typedef void *Device;
typedef unsigned long long Bytes;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; } Pci;

static int fault(const char *form, int *first, int *second) {
  FILE *file = fopen(FAULTS, "r");
  int found = file && fscanf(file, form, first, second) > 0;
  if (file) fclose(file);
  return found;
}
int nvmlInit_v2(void) { int code = 0; fault("init %d", &code, 0); return code; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "595.71.05"); return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 8; fault("count %d", count, 0); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
  int lost = -1;
  fault("lost %d", &lost, 0);
  *device = (Device) (index + 1L);
  return index >= 8 ? 2 : lost == index ? 15 : 0;
}
int nvmlDeviceGetName(Device device, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return 0; }
int nvmlDeviceGetUUID(Device device, char *text, unsigned size) { snprintf(text, size, "GPU-%u", GPU); return 0; }
int nvmlDeviceGetPciInfo_v3(Device device, Pci *pci) {
  memset(pci, 1, sizeof *pci);
  sprintf(pci->legacy, "0000:%02X:00.0", 0x1A + GPU);
  return 0;
}
int nvmlDeviceGetUtilizationRates(Device device, Utilization *use) { *use = (Utilization) {90 + GPU, 7}; return 0; }
int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *value) { *value = 60 + GPU; return sensor; }
int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) { *milliwatts = 500500 + 1000 * GPU; return 0; }
int nvmlDeviceGetMemoryInfo_v2(Device device, Memory *memory) {
  if (memory->version != 0x02000028) return 25;
  *memory = (Memory) {memory->version, 80ULL << 30, 1ULL << 30, (49ULL - GPU) << 30, (30ULL + GPU) << 30};
  return 0;
}
int nvmlDeviceGetEncoderUtilization(Device device, unsigned *value, unsigned *period) { return 3; }
int nvmlDeviceGetDecoderUtilization(Device device, unsigned *value, unsigned *period) {
  *value = 10 + GPU, *period = 167000;
  return 0;
}
int nvmlDeviceGetTotalEccErrors(Device device, int uncorrected, int for_life, Bytes *count) {
  int which = -1, errors = 0;
  fault("errors %d %d", &which, &errors);
  *count = !uncorrected || for_life ? 1000 : which == GPU ? errors : 0;
  return 0;
}
int nvmlDeviceGetRemappedRows(Device device, unsigned *mild, unsigned *grave, unsigned *pending, unsigned *failed) {
  *mild = 5, *grave = 2, *pending = 1, *failed = 0;
  return 0;
}
"""


def build(folder, faults):
    if not shutil.which("cc"):
        system.install(["gcc", "libc6-dev"], print, "These tests need a C compiler.")
    library = folder / "libnvidia-ml.so.1"
    command = ["cc", "-shared", "-fPIC", f'-DFAULTS="{faults}"', "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=_SOURCE.encode(), check=True, timeout=120)
    return library
