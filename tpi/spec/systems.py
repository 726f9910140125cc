"""The systems that tpi is tested on, the Slurm that each brings, and which of those work together."""

import re
from dataclasses import dataclass

from tpi.errors import Refused


@dataclass(frozen=True)
class System:
    distribution: str  # ID and VERSION_ID, as in /etc/os-release.
    release: str
    codename: str
    slurm: str
    protocol: int  # Slurm's number for that version, which rises by one with each of its releases.
    oldest_protocol: int  # Of the saved state that it reads, and of the workers that its controller serves.

    def __str__(self) -> str:
        return f"{self.distribution.capitalize()} {self.release}"

    @property
    def id(self) -> str:
        return f"{self.distribution} {self.release}"

    @property
    def image(self) -> str:
        return f"{self.distribution}:{self.release}"

    @property
    def with_slurm(self) -> str:
        return f"{self} (Slurm {self.slurm})"

    def understands(self, other: "System") -> bool:
        """Whether its controller can take over from the other's, and can serve workers that have the other."""
        return self.oldest_protocol <= other.protocol <= self.protocol


DEBIAN_12 = System("debian", "12", "bookworm", "22.05", 38, 36)
UBUNTU_24 = System("ubuntu", "24.04", "noble", "23.11", 40, 38)
DEBIAN_13 = System("debian", "13", "trixie", "24.11", 42, 39)

TESTED = (DEBIAN_12, UBUNTU_24, DEBIAN_13)  # From the oldest Slurm.
DEFAULT = DEBIAN_13
CHOICES = "Debian 13, Debian 12 or Ubuntu 24.04"

# Shell that prints a system's id.
IDENTIFY = '. /etc/os-release; echo "$ID ${VERSION_ID:-unreleased}"'


def by_id(found: str) -> System | None:
    return next((system for system in TESTED if system.id == found), None)


def require_tested(found: str, where: str) -> System:
    """`found` is a system's id, and `where` is the machine or image that has it."""
    if system := by_id(found):
        return system
    raise Refused(f"{where} has {found}, on which tpi is not tested. Use {CHOICES}.")


def of_official_image(image: str) -> System | None:
    """The system of an image such as debian:13. Any other image has to be looked into."""
    name = re.sub(r"^docker\.io/(library/)?|-slim$", "", image)
    return next((each for each in TESTED if name in (each.image, f"{each.distribution}:{each.codename}")), None)


def why_no_successor(cluster: str, old: System, new: System) -> str | None:
    """Why a cluster's controller cannot go from one system to the other, with the way round."""
    if new.understands(old):
        return None
    start = f"'{cluster}' has {old.with_slurm}, and {new.with_slurm} cannot read its queue or its accounting."
    restore = "back it up, make a new cluster, and restore its homes and jobs there with `tpi cluster restore`"
    if not (step := next((each for each in TESTED if each.understands(old) and new.understands(each)), None)):
        return f"{start} Slurm never goes back to an earlier version. Keep {old}, or {restore}."
    return (
        f"{start} Give it an `image` of {step} first, such as `tpi cluster edit {cluster} --image {step.image} --wait` "
        f"on `local`, and then the one of {new}. Homes, jobs and accounting stay. For machines of your own, {restore}."
    )


def require_successor(cluster: str, old: System, new: System) -> None:
    if problem := why_no_successor(cluster, old, new):
        raise Refused(f"image: {problem}")


def why_no_worker(name: str, worker: System, login: System) -> str | None:
    if login.understands(worker):
        return None
    return f"{name} has {worker.with_slurm}, which a controller on {login.with_slurm} cannot serve. Give it {login}."
