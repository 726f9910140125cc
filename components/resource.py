"""Declaring resources of tpi's own Pulumi provider, and other help with Pulumi's SDK."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

import pulumi
from pulumi import Output

from tpi.components.placeholders import NotKnown
from tpi.components.plugin.properties import Json
from tpi.errors import TpiError
from tpi.formats.resource_types import PROTECTION

T = TypeVar("T")


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Have the engine show tpi's errors without a traceback."""
    try:
        yield
    except (TpiError, NotKnown) as error:
        raise pulumi.RunError(str(error)) from None


def known(value: T) -> Output[T]:
    """An Output of plain data. `Output.from_input` would search all of it for other Outputs."""
    return Output.from_input(None).apply(lambda _: value)


class Resource(pulumi.CustomResource):
    """A resource that a `plugin.kind.Kind` serves. `resource["name"]` is an input, or one of the listed `outputs`."""

    def __init__(
        self,
        resource_type: str,
        name: str,
        inputs: pulumi.Inputs,
        *,
        parent: pulumi.Resource | None,
        outputs: Sequence[str] = (),
        depends_on: pulumi.Input[Sequence[pulumi.Resource]] = (),
        protect: bool | None = None,
        aliases: Sequence[pulumi.Input[pulumi.Alias]] | None = None,
    ) -> None:
        if isinstance(depends_on, Sequence):
            depends_on = list(depends_on)
        options = pulumi.ResourceOptions(parent=parent, depends_on=depends_on, protect=protect, aliases=aliases)
        super().__init__(resource_type, name, {**dict.fromkeys(outputs), **inputs}, options)

    def __getitem__(self, output: str) -> Output[Json]:
        value: Output[Json] = self.__dict__[output]
        return value


def protection(name: str, is_on: bool, parent: pulumi.Resource, after: Sequence[pulumi.Resource]) -> Resource:
    """What holds Pulumi's `protect`, for a guard to depend on. A destroy's preview fails only on that.

    The guard cannot have it itself: the engine goes on past a protected resource, and deletes all that this does not
    depend on. In a real destroy the guard comes first, and its refusal ends everything.
    """
    inputs = {"of": name}  # A resource with no inputs would always be checked as a new one.
    return Resource(
        PROTECTION, f"{name}/deletion_protection", inputs, parent=parent, depends_on=after, protect=is_on or None
    )


def callers_provider(component: pulumi.Resource, package: str) -> pulumi.ProviderResource | None:
    """The provider of this package that was given in a component's options, or that it has from its parent."""
    return component.get_provider(f"{package}:index:Provider")


def provider_settings(provider: pulumi.ProviderResource) -> Output[dict[str, Json]]:
    """The arguments that a provider was given, by their names in the state, such as `clusterIdentifier`.

    The engine is asked, since the provider's attributes lack some, and are unknown in a preview if they are not set.
    """

    async def ask(urn: str) -> dict[str, Json]:
        # Not `invoke_output`, whose whole result is unknown while the provider's id is, as in a first preview.
        resource = await pulumi.runtime.invoke_async("pulumi:pulumi:getResource", {"urn": urn})
        return dict(resource["state"])

    settings: Output[dict[str, Json]] = provider.urn.apply(ask)
    return Output.secret(settings)  # They may hold credentials.
