"""The `kubernetes` provider's part of the components."""

import pulumi
from pulumi import Output

from tpi.components.base import AnySettings, ClusterContext, Declarations, Declared, Machines, StorageContext
from tpi.components.kubernetes import callers_provider
from tpi.components.kubernetes.nodes import Nodes
from tpi.components.kubernetes.scope import Scope
from tpi.errors import BadInput
from tpi.providers.kubernetes import claims
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers.kubernetes import KubernetesStorage
from tpi.spec.storage import StorageSpec


class KubernetesDeclarations(Declarations):
    plain_keys = {ClusterSpec: ("kubernetes.expose",)}

    def declare_machines(self, context: ClusterContext) -> Machines:
        return Machines(Nodes(context).declare())

    def declare_storage(self, context: StorageContext) -> Declared:
        settings = context.settings
        if _table(settings.layout).claim is not None:
            settings.get(_require_claim)
            return Declared()
        name = KubernetesStorage.model_construct(context="", namespace="").location(settings.layout, context.name)[
            "claim"
        ]
        spec = settings.get(lambda spec: claims.spec(_table(spec).storage_class, spec.size_gb or 0))
        return Declared([Scope(context).claim(name, spec)])

    def check_callers_provider(self, component: pulumi.ComponentResource, settings: AnySettings) -> Output[str | None]:
        return callers_provider.check(component, settings)


def _table(spec: StorageSpec) -> KubernetesStorage:
    assert spec.kubernetes
    return spec.kubernetes


def _require_claim(spec: StorageSpec) -> None:
    if not _table(spec).claim:
        raise BadInput("kubernetes.claim: its Output gave None. For tpi to make the claim, leave the key out.")


DECLARATIONS = KubernetesDeclarations()
