"""What Slurm is told of node groups, and of the names that people have for GPUs."""

from collections.abc import Callable, Sequence

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node, NodeGroup
from tpi.node.slurm import core_layouts, groups
from tpi.spec.catalog import REFERENCE_PRICES

SETTINGS = {"CliFilterPlugins": "lua"}

_HAS_GPUS = 1_000_000  # A job that needs none leaves them their cores, even where that costs more.


def node_settings(cluster: Descriptor, worker: Node) -> dict[str, str]:
    """Its part of a node's definition. Of the nodes that fit a job, Slurm takes those of the least weight."""
    found = {"Features": ",".join(groups.features(worker))}
    if cluster.groups:
        cents = round(_price(cluster, cluster.group_of(worker)) * 100)
        found["Weight"] = str(1 + min(cents, _HAS_GPUS - 1) + _HAS_GPUS * bool(worker.gpus))
    return found


def _price(cluster: Descriptor, group: NodeGroup) -> float:
    """Of a node for an hour. Reference prices stand in unless every group has its own."""
    prices = {each.name: cluster.price_of(each.name) for each in cluster.node_groups}
    if all(prices.values()):
        return prices[group.name] or 0
    node = group.workers[0]
    if not node.gpus:
        return node.cpus * REFERENCE_PRICES["CPU"]
    return node.gpus * REFERENCE_PRICES.get(str(node.gpu_model), REFERENCE_PRICES["L40S"])


def shares(workers: Sequence[Node]) -> str:
    """A partition's defaults, with which a job fits any of these nodes."""
    found = f"DefMemPerCPU={min(node.memory_mb // node.cpus for node in workers)}"
    each = (core_layouts.in_whole_cores(node.cpus // node.gpus, node.cpus) for node in workers if node.gpus)
    if cpus_per_gpu := min(each, default=0):
        found += f" DefCpuPerGPU={cpus_per_gpu}"
    return found


def partitions(cluster: Descriptor, own: dict[str, list[str]], line: Callable[[str, str], str]) -> list[str]:
    """Each group's, unless the stack has one of that name. `line` makes one from its name, and its nodes and defaults.

    A lone group keeps its partition, hidden, since Slurm kills the jobs of one that goes.
    """
    taken = {value.split()[0] for key, values in own.items() if key.lower() == "partitionname" for value in values}
    found, lines = cluster.node_groups, []
    for group in (group for group in found if group.name not in taken):
        lines.append(f"NodeSet=group_{group.name} Feature={groups.feature(group.name)}")
        hidden = " Hidden=YES" if len(found) == 1 else ""
        lines.append(line(group.name, f"Nodes=group_{group.name} {shares(group.workers)}{hidden}"))
    return lines


@deploy("The names of GPUs")
def install(settings: NodeSettings) -> None:
    """Every node has the filter before slurm.conf names it, since sbatch and srun would not start without."""
    files.template(
        name="Let sbatch and srun take a model however it is spelled",
        src=assets.path("slurm/cli_filter.lua.j2"),
        dest="/etc/slurm/cli_filter.lua",
        mode="644",
        gres_conf=f"{layout.CLUSTER}/gres.conf",
        default_partitions=layout.DEFAULT_PARTITIONS,
    )
