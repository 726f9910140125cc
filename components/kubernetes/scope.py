"""What all of a component's Kubernetes objects share."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import Output

from tpi.components.base import ClusterContext, StorageContext
from tpi.components.resource import callers_provider
from tpi.formats.providers import Site
from tpi.providers.kubernetes import naming
from tpi.remote.kubectl import Object
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec

R = TypeVar("R", bound=pulumi.Resource)

# tpi does its own waiting, which can say what is wrong.
_FOR_PULUMI = {
    "pulumi.com/skipAwait": "true",
    "pulumi.com/patchForce": "true",
    "pulumi.com/patchFieldManager": "pulumi",
}


def site_of(spec: Spec) -> Site:
    assert not isinstance(spec, NetworkSpec)
    assert spec.kubernetes
    return spec.kubernetes.site


def identifier_of(site: Site) -> str:
    """Without one, an edit of the kubeconfig could pass for another Kubernetes, and have everything replaced."""
    return f"{site['context']}/{site['namespace']}"


class Scope:
    """The names in here are part of users' state. They are fixed, so a create adopts what a killed one left."""

    def __init__(self, context: ClusterContext | StorageContext) -> None:
        self.parent, site = context.parent, context.settings.get(site_of)
        self.namespace = context.settings.get(lambda spec: site_of(spec)["namespace"])
        self.after: list[pulumi.Resource] = [context.identity]  # What each object depends on.
        self.labels: dict[str, pulumi.Input[str]] = {naming.UUID: context.identity["uuid"]}
        self._provider = callers_provider(self.parent, "kubernetes") or kubernetes.Provider(
            context.name,
            context=site.apply(lambda known: known["context"]),
            namespace=self.namespace,
            cluster_identifier=site.apply(identifier_of),
            enable_server_side_apply=True,
            enable_config_map_mutable=True,
            upsert_existing_objects=True,
            opts=pulumi.ResourceOptions(parent=self.parent),
        )

    def declare(
        self,
        kind: Callable[..., R],
        name: str,
        *after: pulumi.Resource,
        labels: Mapping[str, str] = {},
        annotations: Output[dict[str, str]] | None = None,
        retain_on_delete: bool | None = None,
        **fields: object,
    ) -> R:
        """An object of this name in the namespace, with the stack's labels."""
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": {**self.labels, **labels},
            "annotations": _FOR_PULUMI if annotations is None else annotations.apply(lambda own: own | _FOR_PULUMI),
        }
        options = pulumi.ResourceOptions(
            parent=self.parent,
            provider=self._provider,
            depends_on=[*self.after, *after],
            retain_on_delete=retain_on_delete,
        )
        return kind(name, metadata=metadata, **fields, opts=options)

    def claim(self, name: str, spec: Output[Object]) -> pulumi.Resource:
        """Pulumi leaves it in the end, so that only tpi's guarded resources can delete one."""
        return self.declare(kubernetes.core.v1.PersistentVolumeClaim, name, spec=spec, retain_on_delete=True)
