"""Holding jobs to their GPUs and cores. The worker itself finds how far it can: see `tpi.node.confinement`."""

import json
from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import SCRIPTS, TPI_NODE, in_runtime
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.confinement import WorkerSettings
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.slurm_nodes import Gpus
from tpi.node import confinement
from tpi.node.confinement import cgroup_conf
from tpi.spec.names import OPERATOR_USER

SSH_SESSION = f"{SCRIPTS}/ssh-session"
BEFORE_SLURMD = f"{TPI_NODE} confine"
READ_BEFORE_SLURMD = [str(confinement.SETTINGS), str(in_runtime(cgroup_conf))]


def settings(cluster: Descriptor) -> dict[str, str]:
    """For slurm.conf. A node's tasks fill its sockets in order, which is the order of its GPUs too."""
    if cluster.traits.containers:
        return {"TaskPlugin": "task/cgroup", "SelectTypeParameters": "CR_CPU_Memory"}
    return {
        "TaskPlugin": "task/affinity,task/cgroup",
        "SelectTypeParameters": "CR_CPU_Memory,CR_CORE_DEFAULT_DIST_BLOCK",
    }


def gpu_vendor(node: Node) -> str:
    is_amd = node.hardware["gpu_vendor"] == "amd" if node.hardware else str(node.gpu_model).lower().startswith("mi")
    return "amd" if is_amd else "nvidia"


def gpus(node: Node, cluster: Descriptor) -> Gpus:
    """For gres.conf."""
    device = layout.PLACEHOLDER_DEVICE if cluster.placeholder_gpus else layout.DEVICE
    return {"type": str(node.gpu_model).lower(), "count": node.gpus, "vendor": gpu_vendor(node), "device": device}


@deploy("Confinement")
def configure(settings: NodeSettings) -> None:
    node, cluster = settings.node, settings.cluster
    if not node.worker:
        return
    worker: WorkerSettings = {
        "node": node.name,
        "cpus": node.cpus,
        "gpus": node.gpus,
        "gpu_vendor": gpu_vendor(node),
        "placeholders": cluster.placeholder_gpus,
    }
    files.put(
        name="Say what the worker has",
        src=StringIO(json.dumps(worker) + "\n"),
        dest=str(confinement.SETTINGS),
        mode="644",
    )
    if not cluster.traits.containers:
        stamped.command(
            name="Describe its cores to the controller",
            stamp="cores",
            watched=[confinement.SETTINGS],
            command=f"{TPI_NODE} describe-cores",
        )


def write_ssh_session(settings: NodeSettings) -> None:
    """The command that sshd runs for users on a worker. It has to be there before sshd is told of it."""
    node, users = settings.node, settings.cluster.users
    # A worker that slept through its first update has this script alone, and joins no session to a job.
    hide = f"[ ! -e {confinement.SETTINGS} ] || export {confinement.GPU_VARIABLES[gpu_vendor(node)]}="
    files.put(
        name="Have SSH sessions join their owner's job",
        src=assets.script(
            "confinement/ssh-session.sh",
            COMMAND=layout.COMMAND,
            TPI_NODE=TPI_NODE,
            CHOICE="named" if settings.is_login else "any",
            ADMINS=" ".join([OPERATOR_USER, *sorted(name for name, user in users.items() if user["sudo"])]),
            HIDE_GPUS=hide if node.gpus else ":",
        ),
        dest=SSH_SESSION,
        mode="755",
    )
