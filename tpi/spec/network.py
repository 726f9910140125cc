"""The `tpi:network` table of a stack file."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BeforeValidator

from tpi.errors import BadInput
from tpi.spec.providers.aws import AwsCluster, AwsNetwork, AwsStorage
from tpi.spec.reading import Model
from tpi.spec.values import FORMAT, Format, lowered

# Of a network's descriptor: `id`, `uuid`, `account`, `region`, `vpc`, `nat` (whether tpi made one), and `zones`,
# each with its `public` and `private` subnet.
DESCRIPTOR_FORMAT = 1


class NetworkSpec(Model):
    format: Format = FORMAT
    provider: Annotated[Literal["aws"], BeforeValidator(lowered)] = "aws"
    deletion_protection: bool = False
    aws: AwsNetwork


def require_within(table: AwsCluster | AwsStorage, network: str, region: str, zones: Collection[str]) -> None:
    if region != table.region:
        raise BadInput(f"aws.network: '{network}' is in {region}, not {table.region}.")
    if table.zone and table.zone not in zones:
        raise BadInput(f"aws.zone: network '{network}' has no subnets in {table.zone}. Add it to its stack file.")
