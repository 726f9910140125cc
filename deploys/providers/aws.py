"""What a node on EC2 needs beyond what the Deep Learning image has set up."""

import json

from tpi.deploys.operations import boot_script, deploy, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL

_NVME = "/opt/dlami/nvme"

# The image's own service joins and mounts the disks, which are blank after every stop.
_SCRATCH = f"""\
systemctl start dlami-nvme 2>/dev/null || true
rm -f {layout.SCRATCH}
if mountpoint -q {_NVME}; then install -d -m 1777 {_NVME}/tpi; ln -s {_NVME}/tpi {layout.SCRATCH}; fi
"""
_FABRIC_MANAGER = """\
systemctl start nvidia-fabricmanager || { echo "Fabric Manager does not run, so CUDA cannot start." >&2; exit 1; }
"""
_SPOT_UNIT = "/etc/systemd/system/tpi-spot.service"


def _spot_watch(node: str) -> str:
    return f"""\
[Unit]
Description=tpi's watch for the notice of a spot interruption
After=slurmd.service
StartLimitIntervalSec=0

[Service]
ExecStart={layout.COMMAND} {PROTOCOL} watch-spot {node}
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"""


def _efa(count: int) -> str:
    """Without it NCCL would fall back to TCP, and a job would crawl with no error."""
    return f"""\
found=$(ls -d /sys/bus/pci/drivers/efa/0000:* 2>/dev/null | wc -l)
[ "$found" -ge {count} ] || {{ echo "The EFA driver has $found of this node's {count} interfaces." >&2; exit 1; }}
"""


@deploy("AWS")
def configure(settings: NodeSettings) -> None:
    if not (options := settings.options.aws):
        return
    hardware = settings.node.hardware
    script = _SCRATCH * bool(hardware.get("nvme")) + _FABRIC_MANAGER * bool(hardware.get("nvswitch"))
    boot_script(
        "aws", "tpi's checks and scratch space on EC2", script + (_efa(efa) if (efa := hardware.get("efa")) else "")
    )
    variables = f"offer AWS_DEFAULT_REGION {options['region']}\noffer NCCL_SOCKET_IFNAME ^lo,docker,veth\n"
    put(layout.VARIABLE_PARTS / "aws", variables + "offer FI_PROVIDER efa\n" * bool(efa))
    if options.get("spot"):
        put(_SPOT_UNIT, _spot_watch(settings.node.name))
        on_change("spot", [_SPOT_UNIT], "systemctl enable --quiet tpi-spot && systemctl restart tpi-spot")
    if controller := options.get("controller"):
        put(layout.CONTROLLER, json.dumps({"region": options["region"], **controller}, sort_keys=True), "600")


@deploy("Staying on")
def keep_on(settings: NodeSettings) -> None:
    """Once Slurm's controller has come up, this node may get jobs, whatever becomes of the others."""
    if settings.cluster.provider == "aws":
        unless(
            f"[ -e {layout.CONFIGURED} ]",
            f"touch {layout.CONFIGURED}",
            about="it is not marked as configured, and powers itself off after an hour",
        )
