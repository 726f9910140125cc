"""The resources of an `aws` cluster."""

from operator import methodcaller

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws import access, templates
from tpi.components.aws.kinds import NODE, PLACEMENT, PRICES, Prices
from tpi.components.aws.scope import Scope
from tpi.components.aws.templates import table_of
from tpi.components.base import ClusterContext, Machine
from tpi.components.plugin.properties import Json, plain
from tpi.components.resource import Resource
from tpi.formats.descriptor import Hardware
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.node.providers.aws.ec2 import STOP_REASON_TAG
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, placement, price_list
from tpi.providers.aws.hardware import InstanceHardware
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.names import OPERATOR_USER
from tpi.spec.providers import ec2

_TAGS_OF_A_STOP = [f"{tags}.{key}" for key in (STOP_REASON_TAG, RELEASED_TAG) for tags in ("tags", "tagsAll")]


class Nodes:
    """Making one declares what the nodes share."""

    def __init__(self, context: ClusterContext) -> None:
        assert context.network
        cluster, settings, parent, network = context.name, context.settings, context.parent, context.network.descriptor
        self.context, self.settings, self.layout = context, settings, settings.layout
        self.table = table_of(self.layout)
        self.names, self.workers = self.layout.node_names(cluster), set(self.layout.workers(cluster))
        self.placement = self._placement(network)
        self.hardware: Output[InstanceHardware] = self.placement["machine"].apply(plain)
        self.scope = scope = Scope(context)
        asked = {
            "market": settings.get(lambda spec: Prices.inputs(spec, "")["market"]),
            "needed": settings.get(price_list.needs_price),
            "zone": self.placement["zone"],
        }
        self.prices = Resource(PRICES, cluster, asked, parent=parent, outputs=["quote"], depends_on=[self.placement])
        scope.after += [self.placement, self.prices]

        groups = access.security_groups(scope, network.apply(lambda known: known["vpc"]), settings)
        users = settings.get(lambda spec: [OPERATOR_USER, *sorted(spec.users)])
        self.access = access.node_role(scope, context.mounts, users)
        self.address = aws.ec2.Eip(f"{cluster}-login", domain="vpc", tags=scope.tags("login"), opts=scope.options())
        state = scope.efs("state", self.layout.deletion_protection)
        subnets = Output.all(network, self.placement["zone"]).apply(lambda known: known[0]["zones"][known[1]])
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
        self.default_image = Output.all(self.placement["pinned_images"], self.hardware).apply(
            lambda known: known[0].get(known[1]["architecture"])
        )

    def declare(self) -> list[Machine]:
        """The login node first."""
        return [self._machine(name) for name in self.names]

    def _placement(self, network: Output[NetworkDescriptor]) -> Resource:
        context = self.context

        def one(key: str) -> Output[object]:
            return self.settings.get(lambda spec: placement.request(spec, {}, ()).get(key))

        inputs = {
            **{key: one(key) for key in placement.Request.__annotations__},
            "site": context.location,
            "zones": network.apply(lambda known: sorted(known["zones"])),
        }
        outputs = ["machine", "zone", "pinned_images", "image_gb", "controller_token"]
        return Resource(
            PLACEMENT, context.name, inputs, parent=context.parent, outputs=outputs, depends_on=[context.identity]
        )

    def _templates(self, subnets: Output[Json], groups: access.Groups) -> dict[str, aws.ec2.LaunchTemplate]:
        scope, table, alone = self.scope, self.table, not self.layout.has_jumphost
        facing = [groups.nodes.id, groups.login.id]
        bought = self.settings if alone else None
        made = {"login": templates.template(scope, "login", templates.PLAIN, subnets["public"], facing, bought)}
        if alone:
            return made
        name = None
        # Reserved machines are placed already, and EC2 refuses a group to spot that stops when it is taken back.
        if table.purchase in ("on-demand", "spot-once"):
            options = scope.options(replacement_trigger=self.placement["zone"])
            group = aws.ec2.PlacementGroup(scope.name, strategy="cluster", tags=scope.tags(), opts=options)
            name = Output.all(group.name, self.hardware).apply(lambda known: known[0] if known[1]["clusters"] else None)
        interfaces = self.hardware.apply(lambda known: known["interfaces"])
        return made | {
            "worker": templates.template(
                scope, "worker", interfaces, subnets["private"], [groups.nodes.id], self.settings, name
            )
        }

    def _instance(self, name: str) -> aws.ec2.Instance:
        scope, identity, is_worker = self.scope, self.scope.identity, name in self.workers
        template = self.templates["login" if name == self.names[0] else "worker"]
        tags = scope.tags(more={"Name": name, aws_api.NODE_TAG: name})
        on_demand = not (is_worker and self.table.is_spot)  # EC2 has no termination protection for spot.
        image: Output[Json] = identity["installed"].apply(
            lambda installed: installed[name]["image"] or self.default_image
        )
        bought: pulumi.Input[list[object]] = []
        if is_worker:
            ec2_type = self.settings.get(lambda spec: ec2.type_of(spec.instance_type))
            disk = self.settings.get(lambda spec: table_of(spec).disk_gb)
            bought = self.settings.get(_purchase)
        else:
            ec2_type = self.hardware.apply(lambda known: ec2.JUMPHOSTS[known["architecture"]])
            disk = self.placement["image_gb"].apply(lambda gb: max(int(gb), ec2.JUMPHOST_DISK_GB))
        # Only these changes take a node away, and `plugin.rollout` lets none of them reach one that has jobs.
        # The trigger's text is stored: another form of it would replace every node.
        trigger = Output.all(self.placement["zone"], image, ec2_type, bought).apply(
            lambda known: repr([*known[:3], *known[3]])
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
            disable_api_termination=self.layout.deletion_protection if on_demand else None,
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

    def _machine(self, name: str) -> Machine:
        scope, instance, is_worker = self.scope, self._instance(name), name in self.workers
        after, address = [], instance.private_ip
        own: dict[str, object] = {"region": scope.region, "role": self.access.role.arn}
        if name == self.names[0]:
            options = scope.options(delete_before_replace=True)
            after = [aws.ec2.EipAssociation(name, allocation_id=self.address.id, instance_id=instance.id, opts=options)]
            address, token = self.address.public_ip, self.placement["controller_token"]
            role = access.controller_role(
                scope, self.access.role, instance, self.context.archive, self.context.backup, token
            )
            own["controller"] = {"role": role.arn, "token": token}
        inputs = {
            "uuid": scope.identity["uuid"],
            "site": scope.identity["site"],
            "name": name,
            "instance": instance.id,
            "spot_request": instance.spot_instance_request_id,
        }
        booted = Resource(NODE, name, inputs, parent=scope.parent, outputs=["host_key"], depends_on=after)

        node = {"name": name, "worker": is_worker, "address": address, "port": 22, "host_key": booted["host_key"]}
        node |= {"hostname": name, "ip": instance.private_ip, "hardware": {"ssh_port": 22}}
        if is_worker:
            for key in ("cpus", "memory_mb", "gpus", "gpu_model"):
                node[key] = self.hardware.apply(methodcaller("get", key))
            node["hardware"] = self.hardware.apply(lambda found: _hardware(found, self.layout.has_jumphost))
            if self.table.is_spot:
                own["spot"] = True
        return Machine(node, booted, {"state_server": self.state.ip_address, "state_on_efs": True, "aws": own})


def _purchase(spec: ClusterSpec) -> list[object]:
    table = table_of(spec)
    return [table.purchase, table.reservation, table.disk_gb]


def _hardware(machine: InstanceHardware, has_jumphost: bool) -> Hardware:
    """A node that is its own login node has only the plain interface."""
    efa = sum(interface["type"] != "interface" for interface in machine["interfaces"]) if has_jumphost else 0
    return {
        "ssh_port": 22,
        "gpu_vendor": "nvidia",
        "nvswitch": machine["nvswitch"],
        "nvme": machine["nvme"],
        "efa": efa,
    }
