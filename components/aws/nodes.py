"""The resources of an `aws` cluster."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any

import pulumi
import pulumi_aws as aws

from tpi.components.aws import access, templates
from tpi.components.aws.resources import NODE, PLACEMENT, PRICES, Prices
from tpi.components.aws.scope import Scope
from tpi.components.plugin.kind import plain
from tpi.components.resource import Machine, Resource
from tpi.node.providers.aws.ec2 import WORDS_TAG
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, placement
from tpi.providers.aws.provider import PROVIDER
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.names import OPERATOR_USER
from tpi.spec.providers import ec2

_TAGS_OF_A_STOP = [f"{tags}.{key}" for key in (WORDS_TAG, RELEASED_TAG) for tags in ("tags", "tagsAll")]


class Nodes:
    """Making one declares what the nodes share."""

    def __init__(
        self,
        cluster: str,
        spec: ClusterSpec,
        identity: Resource,
        parent: pulumi.Resource,
        network: Mapping[str, Any],
        site: Mapping[str, Any],
        mounts: Mapping[str, Any],
        archive: pulumi.Output[dict[str, Any]] | None,
        backup: pulumi.Output[dict[str, Any]] | None,
    ) -> None:
        assert spec.aws
        self.spec, self.table, self.login = spec, spec.aws, spec.node_names(cluster)[0]
        inputs = placement.request(spec, site, network["zones"])
        outputs = ["machine", "zone", "pinned_images", "image_gb", "controller_token"]
        self.placement = Resource(PLACEMENT, cluster, inputs, parent=parent, outputs=outputs, depends_on=[identity])
        self.hardware = self.placement["machine"].apply(plain)
        self.scope = scope = Scope(cluster, identity, spec.aws.region, spec.aws.tags, parent)
        asked = Prices.inputs(spec, self.placement["zone"])
        self.prices = Resource(PRICES, cluster, asked, parent=parent, outputs=["quote"], depends_on=[self.placement])
        scope.after += [self.placement, self.prices]

        groups = access.security_groups(scope, network["vpc"], spec.aws.ssh_from)
        self.access = access.node_role(scope, mounts, [OPERATOR_USER, *sorted(spec.users)])
        self.archive, self.backup = archive, backup
        self.address = aws.ec2.Eip(f"{cluster}-login", domain="vpc", tags=scope.tags("login"), opts=scope.options())
        state = scope.efs("state", spec.deletion_protection)
        subnets = self.placement["zone"].apply(lambda zone: network["zones"][zone])
        self.templates = self._templates(subnets, groups)

        used = [state, self.address, self.access.profile, *groups.rules, *self.templates.values()]
        scope.after = [scope.recovery([leftovers.INSTANCE, leftovers.MOUNT_TARGET], *used)]
        self.state = aws.efs.MountTarget(
            f"{cluster}-state",
            file_system_id=state.id,
            subnet_id=subnets["private"],
            security_groups=[groups.state.id],
            opts=scope.options(),
        )
        # By architecture, so that a worker that is added later gets what the first ones did.
        self.default_image = pulumi.Output.all(self.placement["pinned_images"], self.hardware).apply(
            lambda known: known[0].get(known[1]["architecture"])
        )

    def declare(self) -> list[Machine]:
        """The login node first."""
        return [
            self._machine(name, rented) for name, rented in PROVIDER.node_shapes(self.scope.name, self.spec).items()
        ]

    def _templates(self, subnets: pulumi.Output[Any], groups: access.Groups) -> dict[str, aws.ec2.LaunchTemplate]:
        scope, table, alone = self.scope, self.table, not self.spec.has_jumphost
        facing = [groups.nodes.id, groups.login.id]
        made = {
            "login": templates.template(
                scope, "login", templates.PLAIN, subnets["public"], facing, table if alone else None
            )
        }
        if alone:
            return made
        name = None
        # Reserved machines are placed already, and EC2 refuses a group to spot that stops when it is taken back.
        if table.purchase in ("on-demand", "spot-once"):
            options = scope.options(replacement_trigger=self.placement["zone"])
            group = aws.ec2.PlacementGroup(scope.name, strategy="cluster", tags=scope.tags(), opts=options)
            name = pulumi.Output.all(group.name, self.hardware).apply(
                lambda known: known[0] if known[1]["clusters"] else None
            )
        interfaces = self.hardware["interfaces"]
        return made | {
            "worker": templates.template(
                scope, "worker", interfaces, subnets["private"], [groups.nodes.id], table, name
            )
        }

    def _instance(self, name: str, rented: dict[str, str]) -> aws.ec2.Instance:
        scope, identity, worker = self.scope, self.scope.identity, bool(rented["type"])
        template = self.templates["login" if name == self.login else "worker"]
        tags = {**scope.tags(), "Name": name, aws_api.NODE_TAG: name}
        on_demand = not (worker and self.table.is_spot)  # EC2 has no termination protection for spot.
        image: pulumi.Output[Any] = identity["installed"].apply(
            lambda installed: installed[name]["image"] or self.default_image
        )
        disk: Any = (
            self.table.disk_gb
            if worker
            else self.placement["image_gb"].apply(lambda gb: max(int(gb), ec2.JUMPHOST_DISK_GB))
        )
        # Only these changes take a node away, and `provider.rollout` lets none of them reach one that has jobs.
        # The trigger's text is stored: another form of it would replace every node.
        bought = [self.table.purchase, self.table.reservation, self.table.disk_gb] * worker
        ec2_type: Any = ec2.type_of(rented["type"]) or self.hardware["architecture"].apply(ec2.JUMPHOSTS.__getitem__)
        trigger = pulumi.Output.all(self.placement["zone"], image, ec2_type).apply(
            lambda known: repr([*known, *bought])
        )
        return aws.ec2.Instance(
            name,
            ami=image,
            instance_type=ec2_type,
            launch_template={"id": template.id, "version": template.latest_version.apply(lambda n: str(int(n)))},
            iam_instance_profile=self.access.profile.name,
            user_data=identity["admin_keys"].apply(lambda admins: boot.first_boot(name, admins)),
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required", "http_put_response_hop_limit": 1},
            root_block_device={
                "volume_type": "gp3",
                "volume_size": disk,
                "encrypted": True,
                "delete_on_termination": True,
                "tags": tags,
            },
            disable_api_termination=self.spec.deletion_protection if on_demand else None,
            force_destroy=on_demand,  # tpi's own guard has agreed by then, as when a protected cluster shrinks.
            tags=tags,
            opts=scope.options(
                self.state,
                self.access.buckets,
                # A change of the first would replace a running node, and of the second would restart it.
                ignore_changes=["launchTemplate", "userData", *_TAGS_OF_A_STOP],
                replacement_trigger=trigger,
                delete_before_replace=True,  # Two at once could cost double, or exceed a quota or a reservation.
                custom_timeouts=pulumi.CustomTimeouts(create="30m", delete="40m"),
            ),
        )

    def _machine(self, name: str, rented: dict[str, str]) -> Machine:
        scope, instance, worker = self.scope, self._instance(name, rented), bool(rented["type"])
        after, address = [], instance.private_ip
        options: dict[str, Any] = {}
        if name == self.login:
            arguments: Any = {"allocation_id": self.address.id, "instance_id": instance.id}
            after = [aws.ec2.EipAssociation(name, **arguments, opts=scope.options(delete_before_replace=True))]
            address = self.address.public_ip
            token = self.placement["controller_token"]
            controller = access.controller_role(scope, self.access.role, instance, self.archive, self.backup, token)
            options = {"controller": {"role": controller.arn, "token": token}}
        inputs = {"uuid": scope.identity["uuid"], "site": scope.identity["site"], "name": name, "instance": instance.id}
        inputs["spot_request"] = instance.spot_instance_request_id
        booted = Resource(NODE, name, inputs, parent=scope.parent, outputs=["host_key"], depends_on=after)

        node = {"name": name, "worker": worker, "address": address, "port": 22, "host_key": booted["host_key"]}
        node |= {"hostname": name, "ip": instance.private_ip, "hardware": {"ssh_port": 22}}
        if worker:
            node |= {
                key: self.hardware.apply(methodcaller("get", key)) for key in ("cpus", "memory_mb", "gpus", "gpu_model")
            }
            node["hardware"] = self.hardware.apply(lambda found: _hardware(found, self.spec.has_jumphost))
            options |= {"spot": True} if self.table.is_spot else {}
        state = {"state_server": self.state.ip_address, "state_on_efs": True}
        return Machine(
            node, booted, {**state, "aws": {"region": scope.region, "role": self.access.role.arn, **options}}
        )


def _hardware(machine: dict[str, Any], networked: bool) -> dict[str, Any]:
    efa = sum(interface["type"] != "interface" for interface in machine["interfaces"]) * networked
    return {
        "ssh_port": 22,
        "gpu_vendor": "nvidia",
        "nvswitch": machine["nvswitch"],
        "nvme": machine["nvme"],
        "efa": efa,
    }
