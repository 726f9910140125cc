"""How a provider adds deploys of its own to the plans.

A provider whose nodes need nothing special has nothing to do here. First see whether a trait says what you need
(`tpi.formats.providers.Traits`), since the shared deploys ask those. Otherwise write `deploys/providers/NAME.py`, where
NAME is the provider's name in a stack file, and give it a `HOOKS`. It is found by that name, and registered nowhere.

    from pyinfra.api import deploy
    from pyinfra.operations import files

    from tpi.deploys import assets
    from tpi.deploys.hooks import Hooks, Point
    from tpi.deploys.settings import NodeSettings


    @deploy("Acme's agent")
    def configure(settings: NodeSettings) -> None:
        files.template(
            name="Write the agent's settings",
            src=assets.path("providers/acme/agent.conf.j2"),
            dest="/etc/acme/agent.conf",
            mode="644",
            node=settings.node.name,
        )


    HOOKS = Hooks(deploys={Point.BEFORE_SLURM: configure})

Such a deploy runs as root on each node of that provider's clusters, and on no others. It asks `settings.is_login` or
`settings.node.worker` if it is for some only. It must change nothing when it is run again: a refresh reports whatever
it would change as drift. Its scripts and templates go in `deploys/files/providers/NAME/`. To hand it a value that only
the provider's component knows, put that in the machine's `options`, and add a field of the same name to
`settings.Options`. An edit to the module or its files has nodes configured again by their next update.
"""

import enum
import importlib
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from tpi.deploys.settings import Deploy, NodeSettings
from tpi.formats.providers import traits_of


class Point(enum.Enum):
    """The places in the plans where a provider's deploy can run, in their order."""

    # As a node is configured by itself. `settings.cluster.nodes` has only this node and the login node.

    # The state volume, the base packages and `tpi-node` are there. No user has an account yet.
    BEFORE_USERS = enum.auto()
    # Accounts, storage, GPUs and the fabric are there.
    BEFORE_SLURM = enum.auto()
    # Slurm is installed, and on a new node not started. This is also recorded for a worker that sleeps, so it may use
    # only the operations that `recording` names.
    AFTER_SLURM = enum.auto()

    # As the cluster is put together. `settings.cluster` is whole, and `settings.options` has none of the machine's.

    # Slurm's settings are written, and its controller is about to be started or restarted.
    BEFORE_CONTROLLER = enum.auto()
    # The controller is up, so the node may get jobs from now on. slurmd is started next.
    AFTER_CONTROLLER = enum.auto()

    # After the last change of either kind, a team's own deploys included. It is recorded as AFTER_SLURM is. A refresh
    # leaves it out, so it may run a command every time.
    FINISH = enum.auto()


@dataclass(frozen=True)
class Hooks:
    """All that one provider adds to the shared deploys."""

    deploys: Mapping[Point, Deploy] = field(default_factory=dict)
    # Where a driver cannot be installed on the node: the error for a node with GPUs that lacks one.
    missing_gpu_driver: str | None = None
    # Seconds that the mount of a writable bucket gets to stop, if systemd's default is too short.
    bucket_stops_within: int | None = None


@cache
def hooks_for(provider: str) -> Hooks:
    traits_of(provider)  # Refuses an unknown one.
    module = f"tpi.deploys.providers.{provider}"
    if importlib.util.find_spec(module) is None:
        return Hooks()
    hooks: Hooks = importlib.import_module(module).HOOKS
    return hooks


@dataclass(frozen=True)
class At:
    """A step of a plan: the deploy that the node's provider has at this point, if any."""

    point: Point

    def __call__(self, settings: NodeSettings) -> None:
        if deploy := hooks_for(settings.cluster.provider).deploys.get(self.point):
            deploy(settings=settings)
