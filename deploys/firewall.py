"""tpi's nftables table, from boot on. The node makes the rules itself, and its daemon keeps them up to date."""

from pyinfra.api import deploy
from pyinfra.operations import files, systemd

from tpi.deploys import assets, drift_report
from tpi.deploys.locations import TPI_NODE, UNITS
from tpi.deploys.operations import commands
from tpi.deploys.settings import NodeSettings
from tpi.node.system import firewall


@deploy("Firewall")
def configure(settings: NodeSettings) -> None:
    files.template(
        name="Write its unit",
        src=assets.path("firewall/tpi-firewall.service.j2"),
        dest=f"{UNITS}/tpi-firewall.service",
        mode="644",
        nft=firewall.NFT,
        rules=firewall.RULES,
    )
    enabling = systemd.service(name="Load it at boot", service="tpi-firewall", running=None, enabled=True)
    drift_report.describe(enabling, about="the firewall would not be loaded at boot")
    _load(settings)


@deploy("Who is admitted")
def admit_nodes(settings: NodeSettings) -> None:
    """Lets in the nodes that `users.publish` has listed, on machines where no network of their own keeps others out."""
    if settings.cluster.traits.borrowed_machines:
        _load(settings)


def _load(settings: NodeSettings) -> None:
    test = f"{TPI_NODE} firewall-match"
    # A container that an earlier tpi made has no NET_ADMIN. Each job with private ports says so there.
    if settings.cluster.traits.containers:
        test = f"! {firewall.NFT} list tables || {test}"
    commands.unless(
        name="Load the rules",
        test=test,
        command=f"{TPI_NODE} firewall",
        about="the firewall's rules are not loaded, or have been changed",
    )
