"""A machine's sockets, cores and threads, and which of them each GPU is attached to."""

import json
import re
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path

from tpi.files import read_or_empty, write_if_changed
from tpi.formats.confinement import CoreLayout, Cores, WorkerSettings
from tpi.formats.layout import CORES
from tpi.node import slurm
from tpi.node.confinement import devices


@cache
def is_container() -> bool:
    """A container's cores and memory are a share of its host's, and others have the same."""
    return subprocess.run(["systemd-detect-virt", "--quiet", "--container"]).returncode == 0


class Machine:
    """The processors as the kernel shows them."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        folder = root / "sys/devices/system/cpu"
        self._socket_of: dict[int, int] = {}  # For each CPU. Slurm numbers sockets in the order of their first CPUs.
        self._threads: Counter[tuple[int, str]] = Counter()  # Of each core, by its socket and its CPUs.
        sockets: dict[str, int] = {}
        for cpu in _cpu_list(folder / "online"):
            package = read_or_empty(folder / f"cpu{cpu}/topology/physical_package_id")
            socket = self._socket_of[cpu] = sockets.setdefault(package, len(sockets))
            self._threads[socket, read_or_empty(folder / f"cpu{cpu}/topology/thread_siblings_list")] += 1

    def layout(self, cpus: int) -> CoreLayout | None:
        """None unless it has so many CPUs, and its sockets and its cores are all alike, as Slurm wants them."""
        cores = Counter(socket for socket, _ in self._threads)
        if len(self._socket_of) != cpus or len(set(cores.values())) != 1 or len(set(self._threads.values())) != 1:
            return None
        return {"sockets": len(cores), "cores": cores[0], "threads": cpus // len(self._threads)}

    def cores_near(self, gpu: Path, layout: CoreLayout) -> str | None:
        """Slurm's numbers for the cores of a GPU's socket. It refuses a node that names only a part of one.

        None if the GPU is no nearer to one socket than to another, as in many virtual machines.
        """
        folder = self._pci_folder(gpu)
        sockets = {self._socket_of.get(cpu) for cpu in _cpu_list(folder / "local_cpulist")} if folder else set()
        sockets.discard(None)
        if layout["sockets"] == 1 or len(sockets) != 1 or (socket := sockets.pop()) is None:
            return None
        return f"{socket * layout['cores']}-{(socket + 1) * layout['cores'] - 1}"

    def _pci_folder(self, gpu: Path) -> Path | None:
        """AMD's render nodes are in sysfs. NVIDIA's driver lists its minor numbers apart."""
        if not (number := devices.number(gpu)):
            return None
        if (folder := self._root / f"sys/dev/char/{number[0]}:{number[1]}/device").exists():
            return folder
        for file in self._root.glob("proc/driver/nvidia/gpus/*/information"):
            if re.search(rf"^Device Minor:\s+{number[1]}$", read_or_empty(file), re.M):
                return self._root / "sys/bus/pci/devices" / file.parent.name
        return None


def _cpu_list(file: Path) -> list[int]:
    listed = read_or_empty(file).strip()
    return slurm.numbers(listed) if listed else []


def publish(worker: WorkerSettings) -> bool:
    """Describe the cores on the state volume, for the controller. False if they are not this worker's own."""
    file, machine = CORES / f"{worker['node']}.json", None if is_container() else Machine()
    if not machine or not (layout := machine.layout(worker["cpus"])):
        file.unlink(missing_ok=True)
        return False
    near = [machine.cores_near(gpu, layout) for gpu in devices.gpu_files(worker)]
    found: Cores = {"layout": layout, "near_gpus": [each for each in near if each and all(near)]}
    write_if_changed(file, json.dumps(found) + "\n")
    return True
