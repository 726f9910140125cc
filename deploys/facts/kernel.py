"""What a node's kernel offers to jobs."""

from typing import NamedTuple

from pyinfra.api import FactBase

from tpi.deploys import assets
from tpi.deploys.facts.checks import Check, yes_or_no


class CgroupSupport(NamedTuple):
    version: int
    limits_memory: bool


class Cgroups(FactBase[CgroupSupport]):
    """The version of cgroups, and whether Slurm can limit a job's memory with them."""

    @staticmethod
    def default() -> CgroupSupport:
        return CgroupSupport(version=1, limits_memory=False)

    def command(self) -> str:
        return assets.shell("slurm/cgroups.sh")

    def process(self, output: list[str]) -> CgroupSupport:
        return CgroupSupport(version=int(output[0]), limits_memory="memory" in output)


class UserNamespacesRestricted(Check):
    """Whether only the programs that AppArmor names may make a user namespace, as on Ubuntu."""

    def command(self) -> str:
        restricted = "grep -x 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        return yes_or_no(f"{restricted} && command -v apparmor_parser && ! systemd-detect-virt --container")
