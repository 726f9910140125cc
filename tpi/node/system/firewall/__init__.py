"""tpi's own nftables tables. They only ever refuse, so whatever else filters a machine's packets still has its say."""

from pathlib import Path

from tpi.formats import layout
from tpi.node import PROTOCOL

NFT = "/usr/sbin/nft"
TABLE, JOB_TABLE = "inet tpi", "inet tpi-job-"  # Slurm's id of the job follows, and its owner's UID.

RULES = Path("/etc/tpi/firewall.nft")  # The node's table as it was last loaded, for the next boot.
PEERS = Path("/etc/tpi/peers.json")  # Only where no provider keeps others out.
ADDRESSES = layout.CLUSTER / "addresses"  # For each of those nodes, all that it has now.
LOADED = Path("/run/tpi-firewall")
JOBS = LOADED / "jobs"  # The table of each job that has private ports.

GUARD_PORTS = f"{layout.COMMAND} {PROTOCOL} guard-ports"  # sudo lets every user run this.
