"""A node's network interfaces and RDMA ports."""

from pathlib import Path
from typing import NamedTuple

from tpi.files import read_number, read_or_nothing

SYS = Path("/sys/class")


class Port(NamedTuple):
    device: str
    number: int
    active: bool
    gbits: float  # A second.

    @property
    def name(self) -> str:
        return f"{self.device}:{self.number}"


def ports(root: Path = SYS, devices: Path = Path("/dev/infiniband")) -> list[Port]:
    """Those that a program here can use. A pod sees all of its machine's."""
    own = [
        read_or_nothing(verbs / "ibdev").strip()
        for verbs in root.glob("infiniband_verbs/uverbs*")
        if (devices / verbs.name).exists()
    ]
    found = []
    for port in sorted(port for device in own for port in root.glob(f"infiniband/{device}/ports/*")):
        state, rate = (read_or_nothing(port / name).split() for name in ("state", "rate"))  # 4: ACTIVE; 400 Gb/sec
        found.append(Port(port.parents[1].name, int(port.name), "ACTIVE" in state, float(rate[0]) if rate else 0))
    return found


class Traffic:
    """Bytes since the node started. RDMA goes around the kernel, and so is counted apart."""

    def __init__(self, root: Path = SYS) -> None:
        interfaces = [each for each in root.glob("net/*") if each.name != "lo" and each.is_dir()]
        # A bond's or a bridge's bytes are also its members'. A container has only interfaces with no device.
        interfaces = [each for each in interfaces if (each / "device").exists()] or interfaces
        self._counters = [[(each / f"statistics/{way}_bytes", 1) for each in interfaces] for way in ("rx", "tx")]
        for words, way in (("rcv", "rx"), ("xmit", "tx")):
            self._counters.append([])
            for port in root.glob("infiniband/*/ports/*"):
                # InfiniBand counts words of four bytes. EFA has counters of its own.
                kinds = ((port / f"counters/port_{words}_data", 4), (port / f"hw_counters/{way}_bytes", 1))
                self._counters[-1] += [kind for kind in kinds if kind[0].exists()][:1]

    def read(self) -> list[int | None]:
        """In and out of the network, and then of the fabric."""
        return list(map(_total, self._counters))


def _total(counters: list[tuple[Path, int]]) -> int | None:
    """Without one of them, the next total would look like a burst."""
    known = [value * unit for file, unit in counters if (value := read_number(file)) is not None]
    return sum(known) if known and len(known) == len(counters) else None
