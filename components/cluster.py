"""The GpuCluster component."""

from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import pulumi

from tpi import __version__, providers, text
from tpi.components.local import nodes as local
from tpi.components.network import Network, resolve, site_in
from tpi.components.plugin.identity import ClusterIdentity
from tpi.components.plugin.kind import plain
from tpi.components.resource import Machine, Resource, protection, refusing
from tpi.components.ssh import nodes as ssh
from tpi.deploys import revision
from tpi.errors import BadInput
from tpi.formats import descriptor
from tpi.formats.resource_types import ATTACHMENT, CLUSTER_CONFIG, GUARD, IDENTITY, NODE_CONFIG
from tpi.formats.storage_descriptor import Storage, warning_of_a_shared_key
from tpi.spec import monitoring, names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate
from tpi.workspace import applied


class GpuCluster(pulumi.ComponentResource):
    """A Slurm cluster that is ready for `tpi job push`.

    `name` is the cluster's id, and `spec` holds what `tpi:cluster` does in a stack file. `storage` maps the id
    of each SharedVolume or ObjectBucket to attach, or to archive or back up in, to its `descriptor`.
    On `aws`, `network` is where it goes. `budgeted` is the storage that counts against its budget, by UUID, each as
    `rates.for_budget` gives it.
    The types and names of the resources in here are part of users' state, and cannot change.
    """

    descriptor: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        spec: ClusterSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        storage: Mapping[str, pulumi.Input[dict[str, Any]]] = {},
        network: Network | Mapping[str, Any] | None = None,
        budgeted: Mapping[str, Any] = {},
    ) -> None:
        with refusing():
            names.check_id(name)
            if not isinstance(spec, ClusterSpec):
                spec = validate(ClusterSpec, dict(spec), f"GpuCluster '{name}'")
            provider = providers.get(spec.provider)
            provider.require_installed()
            if spec.webhook and not monitoring.address_of(spec.webhook):
                pulumi.log.warn(
                    f"webhook: {spec.webhook} is not set here, so '{name}' keeps the address it has, if any."
                )
            fields = resolve(network, spec.aws) if spec.aws else {}
            location = site_in(fields) if fields else spec.table.location
            mounts = _mounts(spec, storage, location)
            private = {bucket: mounts.pop(bucket) for bucket in dict.fromkeys(spec.private_buckets().values())}
            archive, backup = private.get(spec.archive or ""), private.get(spec.backup or "")
            files = revision.team_files(Path(pulumi.get_root_directory()), spec.deploys)
            deploys = revision.of_team(files, spec.deploys)
        super().__init__("tpi:index:GpuCluster", name, None, opts)

        identity = self._identity(name, spec, mounts, location)
        asked = None
        if spec.aws:
            from tpi.components.aws import nodes as aws

            rented = aws.Nodes(name, spec, identity, self, fields, location, mounts, archive, backup)
            machines, asked = rented.declare(), rented.prices
        elif spec.kubernetes:
            from tpi.components.kubernetes import nodes as kubernetes

            machines = kubernetes.Nodes(name, spec, identity, self).declare()
        else:
            machines = (ssh if spec.ssh else local).declare(name, spec, identity, self)
        owner = {"uuid": identity["uuid"], "provider": spec.provider, "site": identity["site"]}
        users = [names.OPERATOR_USER, *sorted(spec.users)]
        attachments = [
            Resource(
                ATTACHMENT,
                f"{name}/{attached}",
                {**owner, "cluster": name, "mount": mount, "users": users if attached in mounts else []},
                parent=self,
                depends_on=[machines[0].resource],
            )
            for attached, mount in (mounts | private).items()
        ]
        shared = {
            **owner,
            "admins": identity["admin_keys"],
            "users": spec.accounts(),
            "mounts": list(mounts.values()),
            "placeholder_gpus": spec.traits.on_this_machine,
        }

        def configure(machine: Machine) -> Resource:
            node, login = machine.node["name"], machines[0].node
            driver = identity["installed"].apply(lambda installed: installed[node]["driver"] or None)
            inputs = {
                **shared,
                "cluster": name,
                "node": machine.node,
                "via": None
                if node == login["name"]
                else {k: login[k] for k in ("name", "address", "port", "host_key")},
                "instance": machine.resource["instance"],
                "options": {**machine.options, "packages": spec.packages, "driver": driver},
                "deploys": deploys,
                "revision": revision.current(),
            }
            if spec.traits.ephemeral_nodes:
                known = pulumi.Output.all(identity["installed"], *mounts.values())
                inputs["mounts"] = known.apply(lambda values: provider.mountable(values[0][node], values[1:]))
            outputs = ["applied", "unreached"]
            config = Resource(NODE_CONFIG, node, inputs, parent=self, outputs=outputs, depends_on=attachments)
            config["unreached"].apply(lambda why: _warn_of_unreached(config, why))
            return config

        configs = {machine.node["name"]: configure(machine) for machine in machines}
        slurm = Resource(
            CLUSTER_CONFIG,
            name,
            {
                "descriptor": {
                    **shared,
                    "id": name,
                    "nodes": [machine.node for machine in machines],
                    "instance_type": spec.instance_type,
                    "scheduling": spec.scheduling(),
                    "images": spec.images,
                    **_prices(spec, asked, budgeted),
                    "spending": spec.spending(),
                    "archive": archive,
                    "backup": backup,
                    "backup_schedule": spec.backup_schedule(),
                    "skip_checks": spec.skip_checks,
                    "has_webhook": bool(spec.webhook),
                    "tpi_version": __version__,
                    "format": descriptor.FORMAT,
                },
                "slurm": spec.slurm,
                "webhook": spec.webhook,
                "configured": {node: config["applied"] for node, config in configs.items()},
                "behind": identity["behind"].apply(_warn_of_nodes_behind),
                "rollouts": identity["rollouts"],
            },
            parent=self,
            outputs=["applied", "missed", "exposed"],
            depends_on=attachments,
        )
        slurm["exposed"].apply(_warn_of_shared_keys)
        last = [slurm, *configs.values()]
        # This depends on all else, so it is deleted first, and a destroy that it refuses changes nothing.
        Resource(
            GUARD,
            name,
            {
                "descriptor": slurm["descriptor"],
                "missed": slurm["missed"],
                "deletion_protection": spec.deletion_protection,
                "applied": applied.to_input(spec, files),
            },
            parent=self,
            depends_on=[protection(name, spec.deletion_protection, self, last), *last],
        )
        self.descriptor = slurm["descriptor"].apply(plain)
        self.register_outputs({"descriptor": self.descriptor})

    def _identity(
        self, name: str, spec: ClusterSpec, mounts: Mapping[str, Any], location: Mapping[str, Any]
    ) -> Resource:
        """All else depends on this, so an edit that it refuses changes nothing."""
        claims = pulumi.Output.from_input(list(mounts.values())).apply(providers.get(spec.provider).built_in_volumes)
        inputs = ClusterIdentity.inputs(name, spec, mounts, location, claims)
        outputs = ["uuid", "site", "admin_keys", "installed", "behind", "rollouts"]
        return Resource(IDENTITY, name, inputs, parent=self, outputs=outputs)


def _prices(spec: ClusterSpec, asked: Resource | None, budgeted: Mapping[str, Any]) -> dict[str, Any]:
    """The descriptor's keys for what the cluster costs."""

    def keys(answer: dict[str, Any] | None = None, zone: str = "") -> dict[str, Any]:
        pricing = providers.get(spec.provider).pricing
        storage = {"storage": dict(budgeted)} if budgeted else {}
        return {
            "price_per_hour": pricing.nodes_per_hour(spec, answer),
            "prices": pricing.node_prices(spec, answer),
            "quote": answer,
            "charges": storage | pricing.charges(spec, answer, zone),
        }

    if not asked:
        return keys()
    answered = pulumi.Output.all(asked["quote"], asked["zone"]).apply(lambda known: keys(*known))
    return {key: answered.apply(itemgetter(key)) for key in keys()}


def _mounts(
    spec: ClusterSpec, storage: Mapping[str, pulumi.Input[dict[str, Any]]], location: Mapping[str, Any]
) -> dict[str, Any]:
    read_only = spec.attachments()
    if lacking := {*spec.needs()} - storage.keys():
        raise BadInput(f"storage: pass the descriptor of {text.some(lacking)} in GpuCluster's `storage` argument.")

    def mount(attached: str) -> pulumi.Output[dict[str, Any]]:
        def entry(known: list[Any]) -> dict[str, Any]:
            with refusing():
                found = Storage.from_json(plain(known[0]))
                if (
                    spec.network_stack
                ):  # Its network may be another program's, and not the one that the spec would name.
                    found.require_reachable_from(spec.provider, known[1])
                else:
                    spec.require_mountable(found)
                for key, bucket in spec.private_buckets().items():
                    if bucket == attached:
                        found.require_writable_bucket(key)
                return found.as_mount(read_only.get(attached, False))

        return pulumi.Output.all(storage[attached], location.get("network")).apply(entry)

    return {attached: mount(attached) for attached in {**read_only, **storage}}


def _warn_of_unreached(config: Resource, why: str | None) -> None:
    """The engine shows it as updated, which it has to think in order to go on with the others."""
    if why and not pulumi.runtime.is_dry_run():
        pulumi.log.warn(f"NOT updated. {why}", config)


def _warn_of_shared_keys(buckets: list[str] | None) -> None:
    for bucket in buckets or ():
        pulumi.log.warn(warning_of_a_shared_key(bucket))


def _warn_of_nodes_behind(behind: list[str]) -> list[str]:
    if behind:
        pulumi.log.warn(
            f"{text.some(behind)} keep the earlier image, driver or pod while they are busy or stopped, and take no "
            "new job meanwhile. Run this again to go on, or let `tpi cluster edit --wait` do so."
        )
    return behind
