"""InfiniBand and RoCE."""

from tpi.deploys import apt, fabric_scripts, packages
from tpi.deploys.operations import boot_script, deploy, installed, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout


@deploy("Fabric")
def configure(settings: NodeSettings) -> None:
    fabric, hardware = settings.options.fabric, settings.node.hardware
    if not settings.node.worker or not (hardware.get("rdma") or fabric):
        return
    put(
        layout.VARIABLE_PARTS / "fabric",
        fabric_scripts.variables(fabric.get("variables", {}), hardware.get("interface")),
    )
    if not (hardware.get("rdma") or fabric.keys() - {"variables"}):
        return
    # A vendor's own stack replaces these packages, and mixing the two breaks both.
    unless(
        f"command -v ofed_info || {apt.has(packages.RDMA)}",
        apt.install(packages.RDMA),
        about="the RDMA packages are missing",
    )
    put("/etc/security/limits.d/tpi.conf", f"@{layout.USERS_GROUP} - memlock unlimited\n")
    boot_script("fabric", "tpi's RDMA links and addresses", fabric_scripts.at_boot(fabric))
    if fabric.get("subnet_manager"):
        installed(["opensm"])
        unless("pgrep -x opensm", "systemctl enable opensm && systemctl restart opensm", about="opensm is stopped")
