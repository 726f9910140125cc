"""Running components under Pulumi's mocks, to see what they register. Hardware comes from moto's copy of EC2's data."""

import asyncio
import hashlib
from typing import NamedTuple

import pulumi
from pulumi.runtime import mocks, stack

from tpi.components.plugin.kind import plain
from tpi.providers.aws.hardware import of_type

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

    @property
    def kind(self):
        return self.token.rpartition(":")[2]


class _Mocks(pulumi.runtime.Mocks):
    def __init__(self, describe):
        self.inputs, self._describe = {}, describe

    def call(self, args):
        raise AssertionError(f"A program must not call {args.token}.")

    def new_resource(self, args):
        inputs, kind = plain(args.inputs), args.typ.rpartition(":")[2]
        inputs = self.inputs[args.typ, args.name] = {key: value for key, value in inputs.items() if value is not None}
        name = f"{_PREFIXES.get(kind, kind.lower())}-{hashlib.sha256(args.name.encode()).hexdigest()[:17]}"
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
            machine = of_type(self._describe(inputs["ec2_type"]))
            zone = inputs.get("wanted_zone", inputs["zones"][0])
            images = {"pinned_images": {machine["architecture"]: IMAGE}, "image_gb": 75}
            return {"machine": machine, "zone": zone, "controller_token": "token", **images}
        if kind == "Prices":
            return {"quote": inputs["market"] | {"prices": {}}}
        if not kind.endswith("Identity"):
            return {"host_key": "ssh-ed25519 AAAA", "applied": "x"}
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
        if request.custom and not request.type.startswith("pulumi:"):
            options = list(request.ignoreChanges), request.replacement_trigger.string_value, request.protect
            self.found.append(
                Registered(request.type, request.name, self.mocks.inputs[request.type, request.name], *options)
            )
        return reply


def register(program, describe=described):
    """Every resource that `program` makes."""
    monitor = _Monitor(_Mocks(describe))
    monitor.found = []

    async def run():
        pulumi.runtime.set_mocks(monitor.mocks, preview=False, monitor=monitor)
        await stack.run_pulumi_func(program)

    asyncio.run(run())
    return monitor.found


def one(registered, kind, name=None):
    (found,) = (each for each in registered if each.kind == kind and name in (None, each.name))
    return found
