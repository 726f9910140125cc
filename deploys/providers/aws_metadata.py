"""Keeps an instance's own keys for root: everyone else reaches tpi's stand-in for the metadata service."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.api.util import get_template
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import RUNTIME_VERSION, SCRIPTS, TPI_NODE, UNITS
from tpi.deploys.operations import commands, stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.providers.aws.metadata import RULES, TABLE
from tpi.node.system.firewall import NFT

PORT = 169  # Only root can listen on it.

_GUARD = f"{SCRIPTS}/metadata-guard"
_SOCKET, _SERVICE = f"{UNITS}/tpi-metadata.socket", f"{UNITS}/tpi-metadata.service"
_GUARD_SERVICE = f"{UNITS}/tpi-metadata-guard.service"


def rules(ipv4: str = "169.254.169.254", ipv6: str = "fd00:ec2::254") -> str:
    """The nftables rules that keep all but root from a metadata service at these addresses."""
    template = get_template(assets.path("providers/aws/metadata.nft.j2"))
    return template.render(table=TABLE, port=PORT, ipv4=ipv4, ipv6=ipv6)


@deploy("Metadata service")
def configure(settings: NodeSettings) -> None:
    """Comes before the accounts. Running jobs are sent to the stand-in only once it can give them keys."""
    options = settings.options.aws
    assert options
    commands.unless(
        name="Wait until the role can be assumed",
        test=f"[ -e {RULES} ]",
        command=f"{TPI_NODE} metadata await {options['region']} {options['role']}",
        about=f"{RULES} was removed",
    )
    files.template(
        name="Write the stand-in's socket",
        src=assets.path("providers/aws/tpi-metadata.socket.j2"),
        dest=_SOCKET,
        mode="644",
        port=PORT,
    )
    files.template(
        name="Write the stand-in's service",
        src=assets.path("providers/aws/tpi-metadata.service.j2"),
        dest=_SERVICE,
        mode="644",
        tpi_node=TPI_NODE,
        region=options["region"],
        role=options["role"],
    )
    files.template(
        name="Write the guard's service",
        src=assets.path("providers/aws/tpi-metadata-guard.service.j2"),
        dest=_GUARD_SERVICE,
        mode="644",
        guard=_GUARD,
    )
    files.put(
        name="Write the guard's script",
        src=assets.script(
            "providers/aws/metadata-guard.sh",
            NFT=NFT,
            RULES=RULES,
            HOLD=layout.HOLD,
            HOLD_TEXT=layout.HOLD_TEXT.strip(),
        ),
        dest=_GUARD,
        mode="755",
    )
    files.put(name="Write the guard's rules", src=StringIO(rules()), dest=str(RULES), mode="644")

    units = [_SOCKET, _SERVICE, _GUARD_SERVICE]
    stamped.command(
        name="Start both at boot",
        stamp="metadata-units",
        watched=units,
        command=f"systemctl enable --quiet {' '.join(units)}",
    )
    stamped.service(name="Run the stand-in", service="tpi-metadata", watched=[_SERVICE, RUNTIME_VERSION])
    stamped.command(
        name="Load the rules",
        stamp="metadata-guard",
        watched=[RULES, _GUARD],
        command="systemctl restart tpi-metadata-guard",
        test=f"nft list table {TABLE}",
        about="users can get the instance's own keys to AWS",
    )
