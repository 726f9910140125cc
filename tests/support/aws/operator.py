"""Someone who works with `aws` stacks against moto."""

from tests.support.aws.cloud import REGION
from tests.support.client import in_a_workspace, new_key

NETWORK = f"aws-{REGION}"


def operator_in(home, cloud, cidr, zones="a"):
    """Their workspace has the stack file of a network, with a zone for each letter."""
    client = in_a_workspace(home)
    new_key(home / "key")
    network = {"region": REGION, "cidr": cidr, "zones": [REGION + letter for letter in zones]}
    client.edit_stack(NETWORK, "tpi:network", aws=network)
    return client.but(TPI_SSH_KEY=home / "key", TPI_SAME_NAME="", **cloud.variables)
