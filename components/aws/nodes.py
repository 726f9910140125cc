"""The resources of an `aws` cluster."""

from operator import methodcaller

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws import access, templates
from tpi.components.aws.kinds import NODE, PLACEMENT, PRICES, Prices
from tpi.components.aws.scope import Scope
from tpi.components.aws.templates import Group
from tpi.components.base import ClusterContext, Machine, Machines
from tpi.components.plugin.properties import Json, plain
from tpi.components.resource import Resource
from tpi.formats.descriptor import FIRST_GROUP, Hardware
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.node.providers.aws.ec2 import STOP_REASON_TAG
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws import boot, leftovers, placement, price_list, quote
from tpi.providers.aws.hardware import InstanceHardware
from tpi.remote import aws_api
from tpi.spec.cluster import NodeGroup
from tpi.spec.names import OPERATOR_USER
from tpi.spec.providers import ec2

_TAGS_OF_A_STOP = [f"{tags}.{key}" for key in (STOP_REASON_TAG, RELEASED_TAG) for tags in ("tags", "tagsAll")]


class Nodes:
    """Making one declares what the nodes share."""

    def __init__(self, context: ClusterContext) -> None:
        assert context.network
        cluster, settings, network = context.name, context.settings, context.network.descriptor
        self.context, self.settings, self.layout = context, settings, settings.layout
        self.names = self.layout.node_names(cluster)
        self.groups = {group.name: Group(settings, group.name) for group in self.layout.groups_with_nodes()}
        self.workers = {name: self.groups[group] for name, group in self.layout.worker_groups(cluster).items()}
        self.placement = self._placement(network)
        self.hardware = {name: self._hardware_of(name) for name in self.groups}
        self.scope = scope = Scope(context)
        self.prices = {name: self._prices(group) for name, group in self.groups.items()}
        scope.after += [self.placement, *self.prices.values()]

        groups = access.security_groups(scope, network.apply(lambda known: known["vpc"]), settings)
        users = settings.get(lambda spec: [OPERATOR_USER, *sorted(spec.users)])
        self.access = access.node_role(scope, context.mounts, users)
        self.address = aws.ec2.Eip(f"{cluster}-login", domain="vpc", tags=scope.tags("login"), opts=scope.options())
        state = scope.efs("state", self.layout.deletion_protection)
        subnets = Output.all(network, self.placement["zone"]).apply(lambda known: known[0]["zones"][known[1]])
        facing = [groups.nodes.id, groups.login.id]
        alone = None if self.layout.has_jumphost else self.groups[FIRST_GROUP]
        self.login_template = templates.template(scope, "login", templates.PLAIN, subnets["public"], facing, alone)
        self.templates = {
            name: self._template(group, subnets["private"], groups) for name, group in self.groups.items() if not alone
        }

        used = [state, self.address, self.access.profile, *groups.rules, self.login_template, *self.templates.values()]
        scope.after = [scope.recovery([leftovers.INSTANCE, leftovers.MOUNT_TARGET], *used)]
        self.state = aws.efs.MountTarget(
            f"{cluster}-state",
            file_system_id=state.id,
            subnet_id=subnets["private"],
            security_groups=[groups.state.id],
            opts=scope.options(),
        )
        # By architecture, so that a worker that is added later gets what the first ones did.
        self.default_image = Output.all(self.placement["pinned_images"], self.hardware[FIRST_GROUP]).apply(
            lambda known: known[0].get(known[1]["architecture"])
        )

    def declare(self) -> Machines:
        quotes = Output.all(**{name: prices["quote"] for name, prices in self.prices.items()})
        machines = [self._machine(name) for name in self.names]
        return Machines(machines, quotes.apply(quote.joined), self.prices[FIRST_GROUP]["zone"])

    def _placement(self, network: Output[NetworkDescriptor]) -> Resource:
        context = self.context

        def one(key: str) -> Output[object]:
            return self.settings.get(lambda spec: placement.request(spec, {}, ()).get(key))

        inputs = {
            **{key: one(key) for key in placement.Request.__annotations__},
            "site": context.location,
            "zones": network.apply(lambda known: sorted(known["zones"])),
        }
        if len(self.groups) == 1:  # Otherwise a preview that lacks any value would lack this one too.
            del inputs["groups"]
        outputs = ["machine", "machines", "zone", "pinned_images", "image_gb", "controller_token"]
        return Resource(
            PLACEMENT, context.name, inputs, parent=context.parent, outputs=outputs, depends_on=[context.identity]
        )

    def _hardware_of(self, group: str) -> Output[InstanceHardware]:
        found = self.placement["machine"] if group == FIRST_GROUP else self.placement["machines"][group]
        return found.apply(plain)

    def _prices(self, group: Group) -> Resource:
        """Each group has its own, so that a new one does not move the price of the others."""
        name, context = group.name, self.context
        asked = {
            "market": self.settings.get(lambda spec: Prices.market(spec, name)),
            "needed": self.settings.get(lambda spec: price_list.needs_price(spec, spec.group(name))),
            "zone": self.placement["zone"],
            "group": None if name == FIRST_GROUP else name,
        }
        after = [self.placement]
        return Resource(
            PRICES, context.name + group.suffix, asked, parent=context.parent, outputs=["quote"], depends_on=after
        )

    def _template(self, group: Group, subnet: Output[str], security: access.Groups) -> aws.ec2.LaunchTemplate:
        scope, hardware, near = self.scope, self.hardware[group.name], None
        # Reserved machines are placed already, and EC2 refuses a group to spot that stops when it is taken back.
        if group.table.purchase in ("on-demand", "spot-once"):
            name, options = scope.name + group.suffix, scope.options(replacement_trigger=self.placement["zone"])
            tags = scope.tags(more={"Name": name})
            made = aws.ec2.PlacementGroup(name, strategy="cluster", tags=tags, opts=options)
            near = Output.all(made.name, hardware).apply(lambda known: known[0] if known[1]["clusters"] else None)
        interfaces = hardware.apply(lambda known: known["interfaces"])
        return templates.template(scope, f"worker{group.suffix}", interfaces, subnet, [security.nodes.id], group, near)

    def _instance(self, name: str) -> aws.ec2.Instance:
        scope, identity, group = self.scope, self.scope.identity, self.workers.get(name)
        template = self.templates[group.name] if group and name != self.names[0] else self.login_template
        tags = scope.tags(more={"Name": name, aws_api.NODE_TAG: name})
        on_demand = not (group and group.table.is_spot)  # EC2 has no termination protection for spot.
        image: Output[Json] = identity["installed"].apply(
            lambda installed: installed[name]["image"] or self.default_image
        )
        bought: pulumi.Input[list[object]] = []
        if group:
            ec2_type = group.get(lambda its: ec2.type_of(its.instance_type))
            disk = group.get(lambda its: quote.bought(its).disk_gb)
            bought = group.get(_purchase)
        else:
            ec2_type = self.hardware[FIRST_GROUP].apply(lambda known: ec2.JUMPHOSTS[known["architecture"]])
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
        scope, instance, group = self.scope, self._instance(name), self.workers.get(name)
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

        node = {"name": name, "worker": bool(group), "address": address, "port": 22, "host_key": booted["host_key"]}
        node |= {"hostname": name, "ip": instance.private_ip, "hardware": {"ssh_port": 22}}
        if group:
            hardware = self.hardware[group.name]
            for key in ("cpus", "memory_mb", "gpus", "gpu_model"):
                node[key] = hardware.apply(methodcaller("get", key))
            node["hardware"] = hardware.apply(lambda found: _hardware(found, self.layout.has_jumphost))
            if group.table.is_spot:
                own["spot"] = True
        return Machine(node, booted, {"state_server": self.state.ip_address, "state_on_efs": True, "aws": own})


def _purchase(group: NodeGroup) -> list[object]:
    table = quote.bought(group)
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
