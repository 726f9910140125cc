"""What jobs of sbatch, srun and salloc need of Slurm's settings, and the prolog that checks a node for them."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import SCRIPTS, TPI_NODE
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.plain import checks

PROLOG = f"{SCRIPTS}/job-prolog"
NEXT_PROLOG = "# tpi's prolog runs: "  # In slurm.conf, for the stack's own, since Slurm takes only one.

_UNKILLABLE_AFTER = 300  # From SIGKILL. A GPU's driver may take minutes to free memory, and NFS to write it out.


def settings(own: dict[str, list[str]]) -> dict[str, str | int]:
    """`own` are the stack's settings."""
    given = {key.lower(): values for key, values in own.items()}.get("messagetimeout", [])
    timeouts = [int(value) for value in given if value.isdecimal()]
    return {
        "Prolog": PROLOG,
        "LaunchParameters": "use_interactive_step",  # salloc's shell is on the job's first node.
        # With less than five times MessageTimeout, a message that is sent again can drain a sound node.
        "UnkillableStepTimeout": min(65_533, max([_UNKILLABLE_AFTER, *(5 * timeout for timeout in timeouts)])),
    }


def prolog(tpi_node: str = TPI_NODE) -> StringIO:
    own = assets.shell("plain_jobs/stacks-own.sh", MARK=NEXT_PROLOG)
    return assets.script("plain_jobs/prolog.sh", JOBS=layout.JOBS, TPI_NODE=tpi_node, STACKS_OWN=own)


@deploy("Plain jobs")
def configure(settings: NodeSettings) -> None:
    if not settings.node.worker:
        return
    files.put(
        name="Write the prolog",
        src=prolog(),
        dest=PROLOG,
        mode="755",
    )
    files.put(
        name="Keep tasks off an unfit node",
        src=assets.script("plain_jobs/unfit.sh", PLAIN_JOBS=layout.PLAIN_JOBS, UNFIT=checks.UNFIT),
        dest=f"{layout.VARIABLE_PARTS}/health",
        mode="644",
    )
