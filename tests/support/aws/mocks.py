"""Running components under Pulumi's mocks, to see what they register. Hardware comes from moto's copy of EC2's data."""

import asyncio
import hashlib
from typing import NamedTuple

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks, settings, stack

from tpi.components.plugin.properties import plain
from tpi.providers.aws.hardware import from_description

ACCOUNT, IMAGE = "123456789012", "ami-0123456789abcdef0"
NETWORK = {
    "id": "aws-us-east-1",
    "uuid": "n",
    "account": ACCOUNT,
    "region": "us-east-1",
    "vpc": "vpc-0a",
    "nat": True,
    "zones": {f"us-east-1{z}": {"public": f"subnet-{z}0", "private": f"subnet-{z}1"} for z in "ab"},
    "format": 1,
}
_PREFIXES = {"LaunchTemplate": "lt", "Instance": "i", "Eip": "eipalloc", "SecurityGroup": "sg", "FileSystem": "fs"}


def described(ec2_type):
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    return INSTANCE_TYPES[ec2_type]


class Registered(NamedTuple):
    token: str
    name: str
    inputs: dict
    ignored: list
    trigger: object
    protect: bool
    parent: str
    provider: str
    urn: str
    dependencies: list
    aliases: list
    sent: dict  # The inputs as the engine gets them, with their unknowns and secrets.

    @property
    def kind(self):
        return self.token.rpartition(":")[2]


class _Mocks(pulumi.runtime.Mocks):
    def __init__(self, describe):
        self.inputs, self._describe = {}, describe

    def call(self, args):
        assert args.token == "aws:index/getCallerIdentity:getCallerIdentity", f"A program must not call {args.token}."
        return {"accountId": ACCOUNT}

    def new_resource(self, args):
        inputs, kind = plain(args.inputs), args.typ.rpartition(":")[2]
        inputs = self.inputs[args.typ, args.name] = {key: value for key, value in inputs.items() if value is not None}
        name = f"{_PREFIXES.get(kind, kind.lower())}-{hashlib.sha256(args.name.encode()).hexdigest()[:17]}"
        if args.typ.startswith("pulumi:") or pulumi.contains_unknowns(inputs):
            return name, inputs
        if args.typ.startswith("kubernetes:"):
            return name, {"metadata": inputs["metadata"] | {"uid": name}}
        if args.typ.startswith("aws:"):
            path = inputs.get("path", "/")
            arn = f"arn:aws:s3:::{inputs['bucket']}" if kind == "Bucket" else f"arn:aws:iam::{ACCOUNT}:role{path}{name}"
            addresses = dict.fromkeys(("privateIp", "publicIp", "ipAddress"), "10.64.16.9")
            return name, {
                "name": args.name,
                "arn": arn,
                "latestVersion": 1,
                "dnsName": f"{name}.invalid",
            } | addresses | inputs
        return name, inputs | self._of_tpi(kind, inputs)

    def _of_tpi(self, kind, inputs):
        if kind == "Placement":
            machine = from_description(self._describe(inputs["ec2_type"]))
            zone = inputs.get("wanted_zone", inputs["zones"][0])
            images = {"pinned_images": {machine["architecture"]: IMAGE}, "image_gb": 75}
            others = {
                name: from_description(self._describe(group["ec2_type"]))
                for name, group in inputs.get("groups", {}).items()
            }
            return {"machine": machine, "machines": others, "zone": zone, "controller_token": "token", **images}
        if kind == "Prices":
            return {"quote": inputs["market"] | {"prices": {}}}
        if kind == "Inventory":
            found = {"host_key": "ssh-ed25519 AAAA", "ip": "10.0.0.1", "interfaces": {}, "cpus": 8}
            return {"machines": {host["name"]: found | host for host in inputs["hosts"]}}
        if not kind.endswith("Identity"):
            return {"host_key": "ssh-ed25519 AAAA", "applied": "x", "address": "10.0.0.1", "port": 22}
        site = {"region": "us-east-1", "account": ACCOUNT, "bucket": "tpi-b"} | inputs.get("location", {})
        installed = dict.fromkeys(inputs.get("nodes", ()), inputs.get("software"))
        return {"uuid": "u-1", "site": site, "nat_zone": "us-east-1a", "behind": [], "rollouts": 0} | {
            "admin_keys": inputs.get("admins"),
            "installed": installed,
        }


class _Monitor(mocks.MockMonitor):
    """Mocks do not see a resource's options."""

    def RegisterResource(self, request):
        reply = super().RegisterResource(request)
        if request.custom and (self.with_providers or not request.type.startswith("pulumi:")):
            registered = Registered(
                token=request.type,
                name=request.name,
                inputs=self.mocks.inputs[request.type, request.name],
                ignored=list(request.ignoreChanges),
                trigger=request.replacement_trigger.string_value,
                protect=request.protect,
                parent=request.parent,
                provider=request.provider,
                urn=reply.urn,
                dependencies=sorted(request.dependencies),
                aliases=[alias.spec.name or alias.urn.rpartition("::")[2] for alias in request.aliases],
                sent=plain(MessageToDict(request.object)),
            )
            self.found.append(registered)
        return reply


def register(program, describe=described, *, preview=False, with_providers=False, found=None):
    """Every resource that `program` makes. They are also put in `found`, for when it fails."""
    monitor = _Monitor(_Mocks(describe))
    monitor.found, monitor.with_providers = [] if found is None else found, with_providers

    async def run():
        settings.reset_options()
        pulumi.runtime.set_mocks(monitor.mocks, preview=preview, monitor=monitor)
        settings.SETTINGS.root_directory = "."
        await stack.run_pulumi_func(program)

    asyncio.run(run())
    return monitor.found


def one(registered, kind, name=None):
    (found,) = (each for each in registered if each.kind == kind and name in (None, each.name))
    return found
