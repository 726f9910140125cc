"""What a node needs because it is a pod, which has a new address and no disk each time that it starts."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files, server

from tpi.deploys import assets
from tpi.deploys.hooks import Hooks, Point
from tpi.deploys.locations import SCRIPTS, UNITS
from tpi.deploys.operations import stamped
from tpi.deploys.providers.kubernetes_units import PARKED_WITHIN
from tpi.deploys.settings import NodeSettings
from tpi.node.providers.kubernetes import pod

_AWAIT_NAME = f"{SCRIPTS}/await-name"
_NSSWITCH, _HOSTS = "/etc/tpi/slurmctld.nsswitch", "/etc/tpi/slurmctld.hosts"  # For Slurm's controller alone.


@deploy("Pods")
def configure(settings: NodeSettings) -> None:
    files.put(
        name="Write the script that waits for DNS",
        src=assets.script("providers/kubernetes/await-name.sh"),
        dest=_AWAIT_NAME,
        mode="755",
    )
    daemons = ["slurmd"] if settings.node.worker else []
    if settings.is_login:
        daemons.append("slurmctld")
        files.put(
            name="Have the controller ask DNS first",
            src=assets.path("providers/kubernetes/slurmctld.nsswitch"),
            dest=_NSSWITCH,
            mode="644",
        )
    drop_ins = {daemon: f"{UNITS}/{daemon}.service.d/tpi-pod.conf" for daemon in daemons}
    for daemon, drop_in in drop_ins.items():
        files.template(
            name=f"Extend {daemon}'s unit",
            src=assets.path("providers/kubernetes/tpi-pod.conf.j2"),
            dest=drop_in,
            mode="644",
            daemon=daemon,
            await_name=_AWAIT_NAME,
            nsswitch=_NSSWITCH,
            hosts=_HOSTS,
        )
    stamped.command(
        name="Reload the units", stamp="pod-units", watched=list(drop_ins.values()), command="systemctl daemon-reload"
    )


@deploy("Names of stopped pods")
def publish(settings: NodeSettings) -> None:
    if settings.is_login:
        names = ["localhost", *(node.name for node in settings.cluster.nodes)]
        files.put(
            name="Give each an address where nothing answers",
            src=StringIO("".join(f"127.0.0.1 {name}\n" for name in names)),
            dest=_HOSTS,
            mode="644",
        )


@deploy("What the next pod starts from")
def save_system(settings: NodeSettings) -> None:
    server.shell(name="Save the system on the state volume", commands=f"python3 -I -S {pod.SCRIPT} keep")


HOOKS = Hooks(
    deploys={Point.AFTER_SLURM: configure, Point.BEFORE_CONTROLLER: publish, Point.FINISH: save_system},
    missing_gpu_driver=(
        "Its pod has GPUs and no working driver. See whether the GPU's device plugin and container toolkit run on its "
        "machine, and whether they need a `kubernetes.runtime_class`, such as nvidia."
    ),
    bucket_stops_within=PARKED_WITHIN,
)
