"""What a node needs because it is a pod, which has a new address and no disk each time that it starts."""

from tpi.deploys.operations import deploy, on_change, put, unless
from tpi.deploys.providers import kubernetes_units as units
from tpi.deploys.settings import NodeSettings
from tpi.node.providers.kubernetes import pod


def _is_a_pod(settings: NodeSettings) -> bool:
    return settings.cluster.provider == "kubernetes"


@deploy("Pods")
def configure(settings: NodeSettings) -> None:
    if not _is_a_pod(settings):
        return
    put(units.AWAIT_NAME, units.AWAIT_NAME_SCRIPT, "755")
    daemons = {"slurmd": units.UNIT} if settings.node.worker else {}
    if settings.is_login:
        put(units.LOOKUP, "passwd: files\ngroup: files\nshadow: files\nhosts: dns files\n")
        daemons["slurmctld"] = units.UNIT + units.CONTROLLER_UNIT
    paths = {f"/etc/systemd/system/{daemon}.service.d/tpi-pod.conf": unit for daemon, unit in daemons.items()}
    for path, unit in paths.items():
        put(path, unit)
    on_change("pod-units", list(paths), "systemctl daemon-reload")


@deploy("Names of stopped pods")
def publish(settings: NodeSettings) -> None:
    if _is_a_pod(settings) and settings.is_login:
        put(
            units.HOSTS,
            "".join(f"127.0.0.1 {name}\n" for name in ("localhost", *(n.name for n in settings.cluster.nodes))),
        )


@deploy("What the next pod starts from")
def keep(settings: NodeSettings) -> None:
    if _is_a_pod(settings):
        unless("false", f"python3 -I -S {pod.SCRIPT} keep")
