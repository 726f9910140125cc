"""Declaring resources of tpi's own provider."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi

from tpi.errors import TpiError
from tpi.formats.resource_types import PROTECTION


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Have the engine show tpi's errors without a traceback."""
    try:
        yield
    except TpiError as error:
        raise pulumi.RunError(str(error)) from None


class Resource(pulumi.CustomResource):
    def __init__(
        self,
        resource_type: str,
        name: str,
        inputs: Mapping[str, Any],
        *,
        parent: pulumi.Resource | None,
        outputs: Sequence[str] = (),
        depends_on: Sequence[pulumi.Resource] = (),
        protect: bool | None = None,
    ) -> None:
        options = pulumi.ResourceOptions(parent=parent, depends_on=list(depends_on), protect=protect)
        super().__init__(resource_type, name, {**dict.fromkeys(outputs), **inputs}, options)

    def __getitem__(self, output: str) -> pulumi.Output[Any]:
        value: pulumi.Output[Any] = self.__dict__[output]
        return value


def protection(name: str, is_on: bool, parent: pulumi.Resource, after: Sequence[pulumi.Resource]) -> Resource:
    """For a guard to depend on. A destroy's preview calls no provider, and fails only on Pulumi's `protect`.

    The guard cannot have that itself: the engine goes on past a protected resource, and deletes all that this does not
    depend on. In a real destroy the guard comes first, and its refusal ends everything.
    """
    inputs = {"of": name}  # A resource with no inputs would always be checked as a new one.
    return Resource(
        PROTECTION, f"{name}/deletion_protection", inputs, parent=parent, depends_on=after, protect=is_on or None
    )


@dataclass(frozen=True)
class Machine:
    """What every provider makes: a Linux node that answers SSH, with the state volume mounted."""

    node: Mapping[str, Any]  # The fields of a descriptor's Node, as inputs.
    resource: Resource  # Its output `instance` changes when the machine is replaced, and has to be configured again.
    options: Mapping[str, Any] = field(default_factory=dict)  # The provider's part of the deploys' Options.
