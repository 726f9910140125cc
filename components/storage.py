"""The SharedVolume and ObjectBucket components."""

from collections.abc import Mapping
from typing import ClassVar

import pulumi
from pulumi import Output

from tpi import __version__
from tpi.components.args import ObjectBucketArgs, SharedVolumeArgs
from tpi.components.base import Declarations, Declared, StorageContext, declarations_of
from tpi.components.network import NetworkInput, given_network, site_in
from tpi.components.outputs import StorageDescriptor
from tpi.components.plugin.properties import plain
from tpi.components.plugin.storage import StorageIdentity
from tpi.components.resource import Resource, protection, refusing
from tpi.components.settings import Settings
from tpi.deploys import nfs
from tpi.errors import BadInput
from tpi.formats import storage_descriptor
from tpi.formats.resource_types import STORAGE_DATA, STORAGE_GUARD, STORAGE_IDENTITY
from tpi.spec import names
from tpi.spec.storage import StorageSpec
from tpi.storage import rates
from tpi.workspace import applied

PLAIN_KEYS = ("provider", "type", "deletion_protection", "s3")


def declarations_for(layout: StorageSpec) -> Declarations | None:
    """None for a bucket on a plain S3 server, which needs nothing of its provider's."""
    return None if layout.backing == storage_descriptor.S3 else declarations_of(layout.provider)


class _Storage(pulumi.ComponentResource):
    """The types and names of the resources in here are part of users' state, and cannot change."""

    _type_key: ClassVar[str]
    _token: ClassVar[str]

    descriptor: Output[StorageDescriptor]
    uuid: Output[str]
    mount_path: Output[str]  # On the nodes of every cluster that attaches it.

    @refusing()
    def __init__(
        self,
        name: str,
        spec: Mapping[str, object] | StorageSpec,
        opts: pulumi.ResourceOptions | None,
        network: NetworkInput | None,
    ) -> None:
        place = f"{type(self).__name__} '{name}'"
        names.check_id(name)
        settings = Settings(StorageSpec, {"type": self._type_key, **spec} if isinstance(spec, Mapping) else spec, place)
        settings.require_plain(PLAIN_KEYS)
        layout = settings.layout
        if layout.type != self._type_key:
            raise BadInput(f"{place}: its `type` can only be {self._type_key}.")
        within, location = None, settings.get(lambda spec: spec.location(name))
        if declarations := declarations_for(layout):
            settings.require_plain(declarations.plain_keys.get(StorageSpec, ()))
            if declarations.is_in_network(layout):
                within = given_network(network, settings)
                declarations.check_network(layout, within)
                location = settings.get_with(within.descriptor, lambda spec, its: spec.location(name) | site_in(its))
        super().__init__(self._token, name, None, opts)

        inputs = {
            **StorageIdentity.inputs(name, layout, {}),
            "size_gb": settings.get(lambda spec: spec.size_gb),
            "location": location,
            "provider_identifier": declarations.check_callers_provider(self, settings) if declarations else None,
        }
        outputs = ["uuid", "site"]
        identity = Resource(STORAGE_IDENTITY, name, inputs, parent=self, outputs=outputs, depends_on=settings.checked())
        context = StorageContext(name, settings, self, identity, within)
        guard = _declare_data(context, declarations.declare_storage(context) if declarations else Declared())
        self.descriptor = guard["descriptor"].apply(plain)
        self.uuid = self.descriptor.apply(lambda descriptor: descriptor["uuid"])
        self.mount_path = self.descriptor.apply(lambda its: storage_descriptor.mount_path(its["type"], its["id"]))
        self.register_outputs({"descriptor": self.descriptor})


def _declare_data(context: StorageContext, declared: Declared) -> Resource:
    """Gives the guard, which comes last."""
    name, settings, identity, parent = context.name, context.settings, context.identity, context.parent
    layout = settings.layout
    state = {
        "descriptor": {
            "id": name,
            "uuid": identity["uuid"],
            "provider": layout.provider,
            "type": layout.type,
            "backing": layout.backing,
            "site": Output.all(identity["site"], dict(declared.values)).apply(lambda parts: parts[0] | parts[1]),
            "read_only": settings.get(lambda spec: spec.read_only),
            "format": storage_descriptor.FORMAT,
        },
        "deletion_protection": layout.deletion_protection,
    }
    revision = nfs.REVISION if layout.backing == storage_descriptor.EXPORT else None
    data = Resource(STORAGE_DATA, name, {**state, "revision": revision}, parent=parent, depends_on=declared.ready)
    inputs = {
        **state,
        "tpi_version": __version__,
        "applied": settings.get_secret(applied.to_input),
        "rate": settings.get(lambda spec: rates.rate(spec) or None),
    }
    protected = protection(name, layout.deletion_protection, parent, [data])
    return Resource(STORAGE_GUARD, name, inputs, parent=parent, depends_on=[protected, data])


class SharedVolume(_Storage):
    """A POSIX volume that outlives clusters. `spec` holds what `tpi:storage` does in a stack file.

    `network` is where it goes, on a provider that has networks.
    """

    _type_key, _token = "shared", "tpi:index:SharedVolume"

    def __init__(
        self,
        name: str,
        spec: SharedVolumeArgs | StorageSpec,
        opts: pulumi.ResourceOptions | None = None,
        *,
        network: NetworkInput | None = None,
    ) -> None:
        super().__init__(name, spec, opts, network)


class ObjectBucket(_Storage):
    """An S3 bucket that outlives clusters. `spec` holds what `tpi:storage` does in a stack file."""

    _type_key, _token = "object", "tpi:index:ObjectBucket"

    bucket_name: Output[str]
    endpoint: Output[str | None]  # Its server's URL from this machine. None if it is Amazon's.

    def __init__(
        self,
        name: str,
        spec: ObjectBucketArgs | StorageSpec,
        opts: pulumi.ResourceOptions | None = None,
        *,
        network: NetworkInput | None = None,
    ) -> None:
        super().__init__(name, spec, opts, network)
        self.bucket_name = self.descriptor.apply(lambda descriptor: descriptor["site"].get("bucket", name))
        self.endpoint = self.descriptor.apply(_endpoint)


def _endpoint(bucket: StorageDescriptor) -> str | None:
    site = bucket["site"]
    return f"http://127.0.0.1:{site['s3_port']}" if "s3_port" in site else site.get("endpoint")
