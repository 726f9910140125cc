"""moto on loopback, with the gaps that matter to a cluster filled, and ways to make it fail as AWS does."""

import base64
import contextlib
import json
import logging
import os
import re
import secrets
import shlex
import sys
import threading
from unittest import mock

import boto3
import jmespath
from moto.core.base_backend import BackendDict
from moto.core.models import reset_model_data
from moto.core.responses import ActionResult, BaseResponse, EmptyResult
from moto.core.types import Base64EncodedString
from moto.ec2 import ec2_backends
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.nat_gateways import NatGateway
from moto.ec2.responses import EC2Response
from moto.efs import efs_backends
from moto.efs.responses import EFSResponse
from moto.iam.access_control import PermissionResult
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import FakeBucket
from moto.s3.responses import S3Response
from moto.servicequotas.responses import ServiceQuotasResponse
from moto.ssm.responses import SimpleSystemManagerResponse
from moto.sts.responses import TokenResponse
from werkzeug.serving import make_server

from tests.support.aws import terraform
from tests.support.aws.filters import with_asked_tags
from tests.support.aws.market import BY_USER, NO_CAPACITY, Market
from tests.support.aws.retries import idempotent
from tests.support.client import REPOSITORY, write_files
from tpi.providers.aws.hardware import from_description

ACCOUNT, REGION = "123456789012", "us-east-1"


class Cloud:
    def __init__(self, folder):
        self.hosts = None  # Set it to put containers behind instances.
        self.calls, self.escapes = [], []  # Each call's service and action, and each other host that was asked for.
        self.quota, self.reservations, self.expired = 4096, [], False
        self.market = Market()
        self.switches = {}  # Above each instance whose type has a topology.
        self.lacking = set()  # The types of which no instance can be started.
        self.on_launch = lambda request: None  # May raise.
        self.after_launch = lambda instance: None
        self._groups, self._lock, self._folder = {}, threading.RLock(), folder

    def client(self, service, region=REGION):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return boto3.Session(region_name=region, **keys).client(service, endpoint_url=self.url)

    @property
    def variables(self):
        """Whatever does not go straight to moto reaches it as a proxy, and is noted in `escapes`."""
        proxies = {
            name: self.url for scheme in ("http", "https") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
        }
        return {
            **proxies,
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PATH": f"{self._folder}{os.pathsep}{os.environ['PATH']}",
        }

    def publish_image(self):
        """A new Deep Learning image, which the public parameter names from now on."""
        disks = [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 75}}]
        self.image = self.client("ec2").register_image(Name=secrets.token_hex(4), BlockDeviceMappings=disks)["ImageId"]
        ec2_backends[ACCOUNT][REGION].amis[self.image].architecture = "x86_64"
        return self.image

    def instances(self):
        """Those that have not been terminated, by name."""
        found = (
            each for group in self.client("ec2").describe_instances()["Reservations"] for each in group["Instances"]
        )
        alive = (each for each in found if each["State"]["Name"] != "terminated")
        return {next(tag["Value"] for tag in each["Tags"] if tag["Key"] == "Name"): each for each in alive}

    def interrupt(self, instance, request_state="disabled"):
        """As EC2 does when it takes a spot instance back."""
        ec2_backends[ACCOUNT][REGION].get_instance(instance).stop()
        self.market.set(instance, request_state, NO_CAPACITY)
        if self.hosts:
            self.hosts.stop(instance)

    def everything(self):
        """The ids of all that tpi could have made, whether or not it is tagged."""
        asked = {
            "ec2": {
                "describe_instances": "Reservations[].Instances[?State.Name!='terminated'][].InstanceId",
                "describe_volumes": "Volumes[].VolumeId",
                "describe_addresses": "Addresses[].AllocationId",
                "describe_vpcs": "Vpcs[?!IsDefault].VpcId",
                "describe_subnets": "Subnets[?!DefaultForAz].SubnetId",
                "describe_internet_gateways": "InternetGateways[?Tags].InternetGatewayId",
                "describe_nat_gateways": "NatGateways[?State!='deleted'].NatGatewayId",
                "describe_vpc_endpoints": "VpcEndpoints[?State!='deleted'].VpcEndpointId",
                "describe_security_groups": "SecurityGroups[?GroupName!='default'].GroupName",
                "describe_launch_templates": "LaunchTemplates[].LaunchTemplateName",
                "describe_placement_groups": "PlacementGroups[].GroupName",
            },
            "efs": {"describe_file_systems": "FileSystems[].Name"},
            "iam": {
                "list_roles": "Roles[].RoleName",
                "list_instance_profiles": "InstanceProfiles[].InstanceProfileName",
            },
            "s3": {"list_buckets": "Buckets[].Name"},
        }
        return sorted(
            found
            for service, paths in asked.items()
            for client in [self.client(service)]
            for operation, path in paths.items()
            for found in jmespath.search(path, getattr(client, operation)()) or ()
        )

    def _application(self):
        moto = idempotent(DomainDispatcherApplication(create_backend_app))

        def application(request, respond):
            host = request.get("HTTP_HOST", "").rpartition(":")[0]
            ours = ("127.0.0.1", self.hosts.gateway) if self.hosts else ("127.0.0.1",)
            if request["REQUEST_METHOD"] == "CONNECT" or not host.endswith(ours):
                self.escapes.append(request.get("HTTP_HOST"))
                respond("403 Forbidden", [])
                return []
            if request["PATH_INFO"].startswith("/latest/"):  # As the metadata service, it has no notice to give.
                respond("404 Not Found", [])
                return []
            if request.get("HTTP_X_AMZ_TARGET") == "AWSPriceListService.GetProducts":
                self.calls.append(("pricing", "GetProducts"))
                asked = json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
                status, answer = self.market.get_products(asked)
                respond(status, [("Content-Type", "application/x-amz-json-1.1")])
                return [json.dumps(answer).encode()]
            return moto(request, respond)

        return application

    def _patches(self):
        """For each of moto's classes, the methods to replace. Each is given the original first."""

        def call_action(original, response):
            self.calls.append((response.service_name, response._get_action()))
            return original(response)

        def get_caller_identity(original, response):
            if self.expired:
                raise EC2ClientError("ExpiredToken", "The security token included in the request is expired")
            return original(response)

        def get_parameter(_, response):
            assert "/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/" in response._get_param("Name")
            return ActionResult({"Parameter": {"Value": self.image}})

        def create_mount_target(original, response):
            with self._lock:
                reply = original(response)
                for target in list(efs_backends[ACCOUNT][REGION].mount_targets_by_id.values()) if self.hosts else ():
                    self.hosts.serve_file_system(target.file_system_id, target.ip_address)
            return reply

        return {
            S3Response: {
                "_bucket_response_put": _keep_a_new_buckets_tags,
                "get_bucket_replication": _replicate_deletions,
            },
            BaseResponse: {"call_action": call_action},
            TokenResponse: {"get_caller_identity": get_caller_identity},
            SimpleSystemManagerResponse: {"get_parameter": get_parameter},
            ServiceQuotasResponse: {"get_service_quota": lambda *_: ActionResult({"Quota": {"Value": self.quota}})},
            EFSResponse: {"create_mount_target": create_mount_target},
            EC2Response: {name: getattr(self, f"_{name}") for name in _EC2_CALLS},
        }

    def _describe_capacity_reservations(self, _, response):
        wanted = response._get_param("CapacityReservationIds")
        return ActionResult(
            {"CapacityReservations": [r for r in self.reservations if r["CapacityReservationId"] in wanted]}
        )

    def _describe_instance_topology(self, _, response):
        """In pages of 20. An instance that is off, or of a type that has no topology, is listed with no nodes."""
        ids, first = response._get_param("InstanceIds"), int(response._get_param("NextToken") or 0)
        assert len(ids) <= 100
        assert not response._get_param("MaxResults")  # EC2 takes either that or the ids.
        running = [name for name in ids if response.ec2_backend.get_instance(name).state == "running"]
        listed = [{"InstanceId": name, "NetworkNodes": self.switches.get(name, []) * (name in running)} for name in ids]
        more = {"NextToken": str(first + 20)} if listed[first + 20 :] else {}
        return ActionResult({"Instances": listed[first : first + 20], **more})

    def _describe_spot_instance_requests(self, _, response):
        return self.market.describe_requests(response)

    def _describe_spot_price_history(self, _, response):
        return self.market.describe_prices(response)

    def _cancel_spot_instance_requests(self, _, response):
        """That terminates an instance that is stopped, and leaves one that runs."""
        for name in response._get_param("SpotInstanceRequestIds"):
            instance = response.ec2_backend.get_instance(self.market.requests[name]["InstanceId"])
            self.market.set(instance.id, "cancelled", "instance-terminated-by-service")
            if instance.state == "stopped":
                ended = instance.terminate()
                instance.terminate = lambda ended=ended: ended  # EC2 takes a second request, and moto would not.
                if self.hosts:
                    self.hosts.terminate(instance.id)
        return EmptyResult()

    def _create_placement_group(self, _, response):
        name, tags = response._get_param("GroupName"), response._get_param("TagSpecifications")[0]["Tags"]
        self._groups[name] = {
            "GroupName": name,
            "GroupId": f"pg-{secrets.token_hex(8)}",
            "State": "available",
            "Tags": tags,
        }
        self._groups[name]["Strategy"] = response._get_param("Strategy")
        return ActionResult({"PlacementGroup": self._groups[name]})

    def _describe_placement_groups(self, _, response):
        names = response._get_param("GroupNames", []) or list(self._groups)
        if set(names) - self._groups.keys():
            raise EC2ClientError("InvalidPlacementGroup.Unknown", "There is no such placement group")
        groups = with_asked_tags(response, (self._groups[name] for name in names))
        return ActionResult({"PlacementGroups": groups})

    def _retag(self, original, response):
        (name,) = response._get_param("Resources")
        if not (group := next((group for group in self._groups.values() if group["GroupId"] == name), None)):
            return original(response)
        given = response._get_param("Tags")
        group["Tags"] = [tag for tag in group["Tags"] if tag["Key"] not in [each["Key"] for each in given]]
        group["Tags"] += given * (response._get_action() == "CreateTags")
        return EmptyResult()

    _create_tags = _delete_tags = _retag

    def _delete_placement_group(self, _, response):
        del self._groups[response._get_param("GroupName")]
        return EmptyResult()

    def _create_launch_template(self, original, response):
        """moto copies the template's own tags into what it launches."""
        reply = original(response)
        data = (
            response.ec2_backend.get_launch_template_by_name(response._get_param("LaunchTemplateName")).versions[0].data
        )
        data["TagSpecifications"] = [t for t in data["TagSpecifications"] if t["ResourceType"] != "launch-template"]
        return reply

    def _run_instances(self, original, response):
        self.on_launch(response.params)
        template = response.ec2_backend._get_template_from_args(response._get_param("LaunchTemplate")).data
        cards = template["NetworkInterfaces"]
        response.params["NetworkInterfaces"] = [card for card in cards if card["InterfaceType"] != "efa-only"]
        with self._lock:
            reply = original(response)
        (instance,) = reply.result.instances
        self.market.launched(instance, template)
        if self.market.of(instance.id):
            instance.lifecycle = "spot"
        instance.placement.group_name = template.get("Placement", {}).get("GroupName", "")
        instance.disable_api_termination = bool(response._get_param("DisableApiTermination"))
        instance.security_groups = list(instance.nics[0].group_set)
        if self.hosts:
            gpus = from_description(INSTANCE_TYPES[instance.instance_type])["gpus"]
            self.hosts.launch(instance.id, instance.private_ip, _user_data(instance), gpus, len(cards) - 1)
        self.after_launch(instance)
        return reply

    def _modify_instance_attribute(self, original, response):
        """moto decodes user data twice."""
        if not (encoded := response.querystring.get("UserData.Value")):
            return original(response)
        instance = response.ec2_backend.get_instance(response._get_param("InstanceId"))
        assert instance.state == "stopped"
        instance.user_data = Base64EncodedString(encoded[0])
        return EmptyResult()

    def _on_hosts(self, original, response, action):
        reply = original(response)
        for name in response._get_param("InstanceIds") if self.hosts else ():
            action(response.ec2_backend.get_instance(name))
        return reply

    def _stop_instances(self, original, response):
        for name in response._get_param("InstanceIds"):
            self.market.before_stop(name)
        self.market.change(response._get_param("InstanceIds"), "disabled", BY_USER)
        return self._on_hosts(original, response, lambda instance: self.hosts.stop(instance.id))

    def _start_instances(self, original, response):
        types = {response.ec2_backend.get_instance(name).instance_type for name in response._get_param("InstanceIds")}
        if types & self.lacking:
            raise EC2ClientError("InsufficientInstanceCapacity", "Insufficient capacity.")
        self.market.change(response._get_param("InstanceIds"), "active", "fulfilled")
        return self._on_hosts(original, response, lambda instance: self.hosts.start(instance.id, _user_data(instance)))

    def _terminate_instances(self, original, response):
        return self._on_hosts(original, response, lambda instance: self.hosts.terminate(instance.id))

    def _get_console_output(self, _, response):
        output = self.hosts.console(response._get_param("InstanceId"))
        return ActionResult({"Output": Base64EncodedString.from_raw_string(output)})

    def _associate_address(self, original, response):
        reply = original(response)
        (address,) = response.ec2_backend.address_by_allocation([response._get_param("AllocationId")])
        self.hosts.associate(
            address.public_ip, response.ec2_backend.get_instance(response._get_param("InstanceId")).private_ip
        )
        return reply

    def running(self):
        """With the Terraform provider as Pulumi's."""
        terraform.ensure()
        command = shlex.join([sys.executable, "-m", "tests.support.aws.plugin"])
        launcher = f"#!/bin/sh\ncd {shlex.quote(str(REPOSITORY))}\nexec {command}\n"
        (write_files(self._folder, {"pulumi-resource-aws": launcher}) / "pulumi-resource-aws").chmod(0o755)
        return self.serving()

    @contextlib.contextmanager
    def serving(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        with contextlib.ExitStack() as stack:
            for owner, methods in self._patches().items():
                for name, method in methods.items():
                    stack.enter_context(
                        mock.patch.object(owner, name, _around(getattr(owner, name, None), method), create=True)
                    )
            # A bucket's policy refuses plain HTTP, which is all that moto speaks here.
            stack.enter_context(mock.patch.object(FakeBucket, "get_permission", return_value=PermissionResult.NEUTRAL))
            # Without this, Terraform reads back neither a gateway's subnet nor its address.
            stack.enter_context(mock.patch.object(NatGateway, "availability_mode", "zonal", create=True))
            server = make_server("127.0.0.1", 0, self._application(), threaded=True)
            self.port, self.url = server.port, f"http://127.0.0.1:{server.port}"
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for action in (BackendDict.reset, reset_model_data, server.server_close, server.shutdown):
                stack.callback(action)
            self.publish_image()
            yield self
        assert self.escapes == []


_EC2_CALLS = """
    describe_capacity_reservations create_placement_group describe_placement_groups delete_placement_group
    create_launch_template run_instances stop_instances start_instances terminate_instances get_console_output
    associate_address create_tags delete_tags modify_instance_attribute
    describe_spot_instance_requests cancel_spot_instance_requests describe_spot_price_history describe_instance_topology
""".split()  # noqa: SIM905


def _around(original, method):
    return lambda *arguments: method(original, *arguments)


def _keep_a_new_buckets_tags(original, response, *arguments):
    reply, body = original(response, *arguments), response.body
    body = body.decode() if isinstance(body, bytes) else body
    if "<CreateBucketConfiguration" in body:
        tags = dict(re.findall(r"<Key>(.*?)</Key><Value>(.*?)</Value>", body))
        response.backend.put_bucket_tagging(response.bucket_name, tags)
    return reply


def _replicate_deletions(original, response):
    """moto says Disabled, whatever it was told."""
    status, headers, body = original(response)
    told = response.backend.get_bucket_replication(response.bucket_name)["Rule"][0]["DeleteMarkerReplication"]["Status"]
    return status, headers, body.replace("Disabled", told)


def _user_data(instance):
    return base64.b64decode(str(instance.user_data))
