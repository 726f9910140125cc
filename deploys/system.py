"""What depends on a node's system.

Its checks are the last ones, for an image that nothing could see into before it booted, or a machine that has changed.
"""

import shlex

from pyinfra import host
from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, probes
from tpi.deploys.facts.system import SystemId
from tpi.deploys.operations import commands
from tpi.deploys.settings import NodeSettings
from tpi.errors import Refused
from tpi.formats import layout
from tpi.spec import systems
from tpi.spec.systems import System


def of_node() -> System:
    """For a deploy that differs between systems. On an untested one, `require_tested` keeps it from running."""
    return systems.by_id(host.get_fact(SystemId)) or systems.DEFAULT


@deploy("System")
def require_tested(settings: NodeSettings) -> None:
    try:
        systems.require_tested(host.get_fact(SystemId), settings.node.name)
    except Refused as error:
        commands.require(name="See that it is tested", test="false", error=str(error), about=str(error))


@deploy("Slurm's version")
def require_matching_slurm(settings: NodeSettings) -> None:
    """Comes before any daemon starts, so that the cluster can go back to the system that it had.

    A worker from an image may be ahead of the saved state, as its controller is about to be. A borrowed one may not.
    """
    own, cluster = of_node(), settings.cluster.id
    if settings.is_login:
        problems = {old: systems.why_no_successor(cluster, old, own) for old in systems.TESTED}
    elif settings.cluster.traits.borrowed_machines:
        problems = {login: systems.why_no_worker(settings.node.name, own, login) for login in systems.TESTED}
    else:
        return
    cases = "".join(
        f"{other.protocol}) echo {shlex.quote(problem)} >&2; false;; " for other, problem in problems.items() if problem
    )
    saved = probes.saved_protocol()
    check = f"case $({saved}\n) in {cases}esac"
    about = f"its Slurm {own.slurm} does not work with the cluster's"
    commands.unless(name="See that it works with the cluster's", test=check, command=check, about=about)


@deploy("System's defaults")
def configure(settings: NodeSettings) -> None:
    if of_node() == systems.DEBIAN_13:  # An OpenSSH before 9.8 has no penalties, and refuses the setting.
        files.template(
            name="Have sshd turn nobody away for another's failed login",
            src=assets.path("system/sshd-penalties.conf.j2"),
            dest=str(layout.SSHD_PENALTIES),
            mode="644",
        )
