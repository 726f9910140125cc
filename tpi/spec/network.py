"""The `tpi:network` table of a stack file."""

from typing import Annotated, Final, Literal

from pydantic import BeforeValidator

from tpi.formats import providers
from tpi.spec.providers.aws import AwsNetwork
from tpi.spec.providers.base import NetworkTable
from tpi.spec.reading import Model
from tpi.spec.values import FORMAT, Format, lowered

PROVIDER: Final = "aws"  # The only one whose clusters are in a network that tpi makes.


class NetworkSpec(Model):
    format: Format = FORMAT
    provider: Annotated[Literal["aws"], BeforeValidator(lowered)] = PROVIDER
    deletion_protection: bool = False
    aws: AwsNetwork

    @property
    def table(self) -> NetworkTable:
        return self.aws

    @property
    def traits(self) -> providers.Traits:
        return providers.traits_of(self.provider)

    @property
    def network_stack(self) -> None:
        """As the other kinds of stack have it. A network is in no other."""
