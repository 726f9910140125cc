"""Shell for installing GPU drivers from their makers' repositories."""

from tpi.deploys import apt, assets

NVIDIA_BRANCH = "580"
AMD_VERSION = "6.4.1"

NVIDIA_REPOSITORIES = "https://developer.download.nvidia.com/compute/cuda/repos"
AMD_REPOSITORIES = "https://repo.radeon.com"

SOURCES = "/etc/apt/sources.list.d/tpi-gpu.list"
KEYRINGS = "/usr/share/keyrings/tpi-gpu"

_HEADERS = '"linux-headers-$(uname -r)"'
# The open kernel modules need Turing or later.
_BEFORE_TURING = ("K80", "M60", "P4", "P40", "P100", "V100")
_NVLINK_5 = ("B200", "B300")

# What has to be unloaded before the new driver can be loaded.
_MODULES = {
    "nvidia": ["nvidia_uvm", "nvidia_drm", "nvidia_modeset", "nvidia_peermem", "nvidia", "nouveau"],
    "amd": ["amdgpu"],
}


def works(vendor: str, version: str | None) -> str:
    """A test of whether a driver is loaded, and is of the version that the stack asks for, if it asks."""
    if vendor == "amd":
        is_loaded = "[ -c /dev/kfd ]"
        return f"{is_loaded} && grep -qF /amdgpu/{version}/ {SOURCES}" if version else is_loaded
    query = "nvidia-smi --query-gpu=driver_version --format=csv,noheader"
    return f"{query} | grep -qE '^{version or '[0-9]+'}([.]|$)'"


def install(vendor: str, model: str, version: str | None, switches: bool) -> str:
    """Installs the driver, and loads it in place of any other. `switches` says whether the node has NVSwitches."""
    if vendor == "amd":
        module, services, install_packages = "amdgpu", [], _amd_packages(version)
    else:
        module, services, install_packages = (
            "nvidia",
            ["nvidia-persistenced"],
            _nvidia_packages(model, version, switches),
        )
        if switches:
            services.append("nvidia-fabricmanager")
    return assets.shell(
        "gpu/install-driver.sh",
        INSTALL_PACKAGES=install_packages,
        SERVICES=" ".join(services),
        MODULES=" ".join(_MODULES[vendor]),
        MODULE=module,
        WORKS=works(vendor, version),
    )


def _nvidia_packages(model: str, version: str | None, switches: bool) -> str:
    wanted = ["cuda-drivers" if model in _BEFORE_TURING else "nvidia-open"]
    if switches:
        wanted.append("nvidia-fabricmanager")
    if switches and model in _NVLINK_5:
        wanted += ["nvlsm", "libnvsdm"]
    return assets.shell(
        "gpu/nvidia-packages.sh",
        REPOSITORIES=NVIDIA_REPOSITORIES,
        KEYRINGS=KEYRINGS,
        SOURCES=SOURCES,
        INSTALL_PIN=apt.install([_HEADERS, f"nvidia-driver-pinning-{version or NVIDIA_BRANCH}"], change=True),
        INSTALL_DRIVER=apt.install(wanted, change=True),
    )


def _amd_packages(version: str | None) -> str:
    return assets.shell(
        "gpu/amd-packages.sh",
        REPOSITORIES=AMD_REPOSITORIES,
        VERSION=version or AMD_VERSION,
        KEYRINGS=KEYRINGS,
        SOURCES=SOURCES,
        INSTALL_DRIVER=apt.install([_HEADERS, "amdgpu-dkms"], change=True),
    )
