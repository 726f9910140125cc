"""Limits and fair share, which Slurm's controller holds plain Slurm jobs to as it does tpi's.

`tpi.node.limits` puts users and teams into Slurm's database. These are the settings that make Slurm go by that.
"""

import json
from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys.locations import TPI_NODE, in_runtime
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats.associations import Roster
from tpi.formats.descriptor import Descriptor
from tpi.node.limits import associations
from tpi.spec.names import OPERATOR_USER

# In fair share, a GPU counts as this many cores. As a default, it holds for a stack's own partitions too.
BILLING = 'PartitionName=DEFAULT TRESBillingWeights="CPU=1,GRES/gpu=100"'

_MOST_JOBS = 10_000  # Of one user, so that nobody fills the controller's table.


def settings(cluster: Descriptor) -> dict[str, str | int]:
    """The lines of slurm.conf."""
    found: dict[str, str | int] = {
        "AccountingStorageEnforce": "associations,limits,qos",
        # With no other weight, jobs whose owners rank the same go in the order they came.
        "PriorityType": "priority/multifactor",
        "PriorityWeightFairshare": 100_000,
        "PriorityDecayHalfLife": "7-0",
        "PriorityCalcPeriod": 1,
        "GroupUpdateTime": 2,  # Or jobs get their owner's groups as they were up to ten minutes ago.
    }
    limits = cluster.scheduling.get("limits", {}).values()
    if any("priority" in each for each in limits):
        found["EnforcePartLimits"] = "ANY"  # Or a job that no partition will take waits for ever.
    return found


def of_partition(cluster: Descriptor, priority: int) -> str:
    """What to add to the line of a partition with this priority."""
    limits = cluster.scheduling.get("limits", {})
    denied = [
        associations.OWN_QOS + user for user in sorted(limits) if limits[user].get("priority", priority) < priority
    ]
    return f" DenyQos={','.join(denied)}" if denied else ""


@deploy("Limits and shares")
def publish(settings: NodeSettings) -> None:
    """Comes before the controller gets its settings, so that associations exist before they are enforced."""
    if not settings.is_login:
        return
    cluster, own = settings.cluster, {key.lower() for key in settings.options.slurm}
    roster = Roster(
        cluster=cluster.id,
        users=sorted([OPERATOR_USER, *cluster.users]),
        scheduling=cluster.scheduling,
        most_jobs=None if "maxjobcount" in own else _MOST_JOBS,
    )
    files.put(
        name="List who may run jobs",
        src=StringIO(json.dumps(roster, indent=1, sort_keys=True) + "\n"),
        dest=str(associations.ROSTER),
        mode="644",
    )
    stamped.command(
        name="Put them into Slurm's database",
        stamp="associations",
        watched=[associations.ROSTER, in_runtime(associations)],
        command=f"{TPI_NODE} associations",
        test=f"{TPI_NODE} associations-match",
        explain=f"{TPI_NODE} associations-match",
    )
