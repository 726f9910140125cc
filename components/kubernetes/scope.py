"""What all of a component's Kubernetes objects share."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from tpi.components.resource import Resource
from tpi.providers.kubernetes import claims, naming


class Scope:
    """The names in here are part of users' state. They are fixed, so a create adopts what a killed one left."""

    def __init__(self, stack: str, identity: Resource, site: Mapping[str, str], parent: pulumi.Resource) -> None:
        self.identity, self.parent, self._namespace = identity, parent, site["namespace"]
        self.after: list[pulumi.Resource] = [identity]
        self.labels: dict[str, Any] = {naming.UUID: identity["uuid"]}
        self._provider = kubernetes.Provider(
            stack,
            context=site["context"],
            namespace=site["namespace"],
            # Or an edit of the kubeconfig could pass for another Kubernetes, and have everything replaced.
            cluster_identifier=f"{site['context']}/{site['namespace']}",
            enable_server_side_apply=True,
            enable_config_map_mutable=True,
            upsert_existing_objects=True,
            opts=pulumi.ResourceOptions(parent=parent),
        )

    def declare(
        self,
        kind: Any,
        name: str,
        *after: pulumi.Resource,
        labels: Mapping[str, str] = {},
        annotations: Mapping[str, str] = {},
        options: Mapping[str, Any] = {},
        **fields: Any,
    ) -> Any:
        """tpi does its own waiting, which can say what is wrong."""
        own = {
            "pulumi.com/skipAwait": "true",
            "pulumi.com/patchForce": "true",
            "pulumi.com/patchFieldManager": "pulumi",
        }
        metadata = {
            "name": name,
            "namespace": self._namespace,
            "labels": {**self.labels, **labels},
            "annotations": {**annotations, **own},
        }
        needs = [*self.after, *after]
        opts = pulumi.ResourceOptions(parent=self.parent, provider=self._provider, depends_on=needs, **options)
        return kind(name, metadata=metadata, **fields, opts=opts)

    def claim(self, name: str, storage_class: str | None, size_gb: int) -> pulumi.Resource:
        kind, options = kubernetes.core.v1.PersistentVolumeClaim, {"retain_on_delete": True}
        made: pulumi.Resource = self.declare(kind, name, spec=claims.spec(storage_class, size_gb), options=options)
        return made
