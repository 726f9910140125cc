"""GPU drivers and devices."""

import shlex

from tpi.deploys import drivers
from tpi.deploys.operations import boot_script, deploy, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats.layout import DEVICE, PLACEHOLDER_DEVICE

_RULES = "/etc/tmpfiles.d/tpi-gpus.conf"
_MOST = 8
_NO_DRIVER = (
    "Its pod has GPUs and no working driver. See whether the GPU's device plugin and container toolkit run on its "
    "machine, and whether they need a `kubernetes.runtime_class`, such as nvidia."
)

# NVIDIA's device files appear only once something asks for them. AMD's are numbered among other render nodes.
_DEVICES = {
    "nvidia": "nvidia-smi --list-gpus >/dev/null\ndevices=$(ls -v /dev/nvidia[0-9]*)",
    "amd": "devices=$(ls -v /sys/bus/pci/drivers/amdgpu/*/drm | sed -n 's|^renderD|/dev/dri/&|p')",
}


def device_links(vendor: str, count: int) -> str:
    """A script that gives the GPUs the names by which Slurm knows them, and fails if any is missing."""
    return f"""{_DEVICES[vendor]}
rm -f {DEVICE}[0-9]*
found=0
for device in $devices; do
  [ -e "$device" ] || continue  # A pod has only some of those that /sys shows.
  ln -s "$device" {DEVICE}$found; found=$((found + 1))
done
[ $found -ge {count} ] || {{ echo "The driver shows $found of this node's {count} GPUs." >&2; exit 1; }}
"""


@deploy("GPUs")
def configure(settings: NodeSettings) -> None:
    node = settings.node
    if settings.cluster.placeholder_gpus and node.worker:
        # Slurm sets CUDA_VISIBLE_DEVICES only for character devices, so a plain file would not do.
        put(_RULES, "".join(f"L+ {PLACEHOLDER_DEVICE}{index} - - - - /dev/null\n" for index in range(_MOST)))
        on_change(
            "gpus",
            [_RULES],
            f"systemd-tmpfiles --create {_RULES}",
            f"[ -e {PLACEHOLDER_DEVICE}0 ]",
            about="the placeholder GPUs are missing",
        )
    elif node.gpus:
        vendor, version = node.hardware["gpu_vendor"], settings.options.driver
        if settings.cluster.provider == "kubernetes":
            install = f"echo {shlex.quote(_NO_DRIVER)} >&2; false"
        else:
            install = drivers.install(vendor, str(node.gpu_model), version, node.hardware["nvswitch"])
        unless(drivers.works(vendor, version), install, about="the GPU driver does not work, or is another version")
        boot_script("gpus", "tpi's names for the GPUs", device_links(vendor, node.gpus))
