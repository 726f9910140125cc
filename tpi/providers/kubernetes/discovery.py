"""Finding a `kubernetes` cluster or volume by the label of its claim."""

from tpi.formats import layout
from tpi.providers.discovery import Found, Label
from tpi.providers.kubernetes import claims, naming
from tpi.providers.kubernetes.machines import KubernetesMachines
from tpi.remote.kubectl import Kubectl
from tpi.spec.cluster import ClusterSpec
from tpi.spec.storage import StorageSpec


def labels(stack: str, spec: ClusterSpec | StorageSpec) -> list[Label]:
    assert spec.kubernetes
    name = naming.state(stack) if isinstance(spec, ClusterSpec) else naming.shared(stack)
    claim = Kubectl(spec.kubernetes.site).find(claims.KIND, name)
    return [Label(uuid)] if claim and (uuid := naming.label(claim, naming.UUID)) else []


def examine(stack: str, spec: ClusterSpec | StorageSpec, uuid: str) -> Found:
    assert spec.kubernetes
    if isinstance(spec, StorageSpec):
        return Found(uuid)
    machines = KubernetesMachines(uuid, spec.kubernetes.site)
    found, kubectl = Found(uuid, running=machines.running()), machines.kubectl
    if on := [name for name, is_on in found.running.items() if is_on]:
        read = f"[ ! -e {layout.DESCRIPTOR} ] || cat {layout.DESCRIPTOR}"
        found.add_descriptor(kubectl(*kubectl.inside(on[0], "sh", "-c", read)))
    return found
