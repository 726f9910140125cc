"""The SharedVolume and ObjectBucket components."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pulumi

from tpi import __version__
from tpi.components.network import Network, resolve, site_in
from tpi.components.plugin.kind import plain
from tpi.components.plugin.storage import StorageIdentity
from tpi.components.resource import Resource, protection, refusing
from tpi.deploys import nfs
from tpi.errors import BadInput
from tpi.formats import storage_descriptor
from tpi.formats.resource_types import STORAGE_DATA, STORAGE_GUARD, STORAGE_IDENTITY
from tpi.spec import names
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec
from tpi.storage import rates
from tpi.tools import extras
from tpi.workspace import applied


class _Storage(pulumi.ComponentResource):
    """The types and names of the resources in here are part of users' state, and cannot change."""

    _type_key: ClassVar[str]
    _token: ClassVar[str]
    descriptor: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        spec: StorageSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        network: Network | Mapping[str, Any] | None = None,
    ) -> None:
        place = f"{type(self).__name__} '{name}'"
        with refusing():
            names.check_id(name)
            if not isinstance(spec, StorageSpec):
                spec = validate(StorageSpec, {"type": self._type_key, **spec}, place)
            if spec.type != self._type_key:
                raise BadInput(f"{place}: its `type` can only be {self._type_key}.")
            if spec.aws or spec.kubernetes:
                extras.require(spec.provider)
            fields = resolve(network, spec.aws) if spec.aws and spec.type == "shared" else {}
        super().__init__(self._token, name, None, opts)

        location = spec.location(name) | (site_in(fields) if fields else {})
        kind = {"provider": spec.provider, "type": spec.type, "backing": spec.backing}
        inputs = StorageIdentity.inputs(name, spec, location)
        identity = Resource(STORAGE_IDENTITY, name, inputs, parent=self, outputs=["uuid", "site"])
        more, ready = self._on_aws(name, spec, identity, fields) if spec.aws and not spec.s3 else ({}, [])
        if (table := spec.kubernetes) and not table.claim:
            from tpi.components.kubernetes.scope import Scope

            within = Scope(name, identity, table.site, self)
            ready = [within.claim(location["claim"], table.storage_class, spec.size_gb or 0)]
        state = {
            "descriptor": {
                "id": name,
                "uuid": identity["uuid"],
                **kind,
                "site": pulumi.Output.all(identity["site"], more).apply(lambda parts: parts[0] | parts[1]),
                "read_only": spec.read_only,
                "format": storage_descriptor.FORMAT,
            },
            "deletion_protection": spec.deletion_protection,
        }
        served = {"revision": nfs.REVISION} if spec.backing == storage_descriptor.EXPORT else {}
        data = Resource(STORAGE_DATA, name, state | served, parent=self, depends_on=ready)
        last = {"tpi_version": __version__, "applied": applied.to_input(spec), "rate": rates.rate(spec) or None}
        protected = protection(name, spec.deletion_protection, self, [data])
        guard = Resource(STORAGE_GUARD, name, state | last, parent=self, depends_on=[protected, data])
        self.descriptor = guard["descriptor"].apply(plain)
        self.register_outputs({"descriptor": self.descriptor})

    def _on_aws(
        self, name: str, spec: StorageSpec, identity: Resource, network: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[pulumi.Resource]]:
        from tpi.components.aws import buckets, scope, volumes

        assert spec.aws
        within = scope.Scope(name, identity, spec.aws.region, spec.aws.tags, self)
        return volumes.declare(within, spec, network) if spec.type == "shared" else ({}, buckets.declare(within, spec))


class SharedVolume(_Storage):
    """A POSIX volume that outlives clusters. `spec` holds what `tpi:storage` does in a stack file."""

    _type_key, _token = "shared", "tpi:index:SharedVolume"


class ObjectBucket(_Storage):
    """An S3 bucket that outlives clusters. `spec` holds what `tpi:storage` does in a stack file."""

    _type_key, _token = "object", "tpi:index:ObjectBucket"
