"""Asking Kubernetes for a model of GPU."""

from tpi.remote.kubectl import Object
from tpi.spec.catalog import InstanceType
from tpi.spec.providers.kubernetes import ANY_PRODUCT

RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}

# The labels that name a machine's GPUs: of NVIDIA's feature discovery, of GKE, and of AMD's node labeller.
_LABELS = {
    "nvidia": ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"),
    "amd": ("amd.com/gpu.product-name",),
}
# A label has to match exactly, so these are the values beyond the plain ones of `products`.
_VARIANTS = {
    "A100": """
        NVIDIA-A100-SXM4-80GB NVIDIA-A100-SXM4-40GB NVIDIA-A100-80GB-PCIe NVIDIA-A100-PCIE-40GB nvidia-a100-80gb
        nvidia-tesla-a100""",
    "B300": "NVIDIA-B300-SXM6-AC NVIDIA-B300-SXM6-PC",
    "H100": "NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL nvidia-h100-80gb nvidia-h100-mega-80gb",
    "H200": "NVIDIA-H200-NVL nvidia-h200-141gb",
    "T4": "Tesla-T4 nvidia-tesla-t4",
    "V100": "Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-16GB Tesla-V100-PCIE-32GB nvidia-tesla-v100",
    "MI325X": "AMD_Instinct_MI325_OAM",
}


def vendor(kind: InstanceType) -> str:
    return "amd" if kind.model.startswith("MI") else "nvidia"


def toleration(of_vendor: str) -> dict[str, str]:
    return {"key": RESOURCES[of_vendor], "operator": "Exists", "effect": "NoSchedule"}


def products(kind: InstanceType) -> list[str]:
    model = kind.model
    if vendor(kind) == "amd":
        plain = [f"AMD_Instinct_{model}{suffix}" for suffix in ("", "_OAM", "_VF")]
    else:
        plain = [f"NVIDIA-{model}", f"nvidia-{model.lower()}"]
    return plain + _VARIANTS.get(model, "").split()


def affinity(kind: InstanceType, own: list[str]) -> Object | None:
    """`own` is the stack's `gpu_product`."""
    if ANY_PRODUCT in map(str.lower, own):
        return None
    terms = [
        {"matchExpressions": [{"key": label, "operator": "In", "values": own or products(kind)}]}
        for label in _LABELS[vendor(kind)]
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
