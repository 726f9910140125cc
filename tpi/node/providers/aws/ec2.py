"""EC2, as the controller's role. curl signs the requests, and gets the keys on its standard input."""

import json
import subprocess
import time
import urllib.parse
from collections.abc import Sequence
from xml.etree import ElementTree

from tpi.errors import TpiError
from tpi.files import read_json
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.providers.aws import spot_notice
from tpi.node.system import machine_env

WORDS_TAG = "tpi:stopped"

Keys = dict[str, str]  # AccessKeyId, SecretAccessKey, and perhaps SessionToken and Expiration.
_VERSIONS = {"sts": "2011-06-15", "ec2": "2016-11-15", "monitoring": "2010-08-01"}


def _nodes_keys() -> Keys:
    if key := (settings := machine_env.variables()).get("AWS_ACCESS_KEY_ID"):
        return {"AccessKeyId": key, "SecretAccessKey": settings.get("AWS_SECRET_ACCESS_KEY", "")}
    if settings.get("AWS_EC2_METADATA_DISABLED") == "true":
        raise TpiError("/etc/environment turns EC2's metadata service off")
    try:
        role = spot_notice.metadata("iam/security-credentials/").strip()
        found = json.loads(spot_notice.metadata(f"iam/security-credentials/{role}"))
    except OSError as error:
        raise TpiError(f"EC2's metadata service gave no keys: {error}") from None
    return found | {"SessionToken": found["Token"]}  # type: ignore[no-any-return]


def _call(service: str, keys: Keys, action: str, values: dict[str, str], region: str = "") -> ElementTree.Element:
    region, settings = region or read_json(layout.CONTROLLER)["region"], machine_env.variables()
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    options = {
        "url": (settings.get("AWS_ENDPOINT_URL") or f"https://{service}.{region}.{domain}").rstrip("/") + "/",
        "aws-sigv4": f"aws:amz:{region}:{service}",
        "user": f"{keys['AccessKeyId']}:{keys['SecretAccessKey']}",
        "data": urllib.parse.urlencode({"Action": action, "Version": _VERSIONS[service], **values}),
        **({"header": f"X-Amz-Security-Token: {keys['SessionToken']}"} if "SessionToken" in keys else {}),
    }
    done = subprocess.run(
        ["curl", "--disable", "--silent", "--show-error", "--max-time", "120", "--config", "-"],
        input="".join(f'{name} = "{value}"\n' for name, value in options.items()),
        env=settings | slurm.ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    try:
        reply = ElementTree.fromstring(done.stdout)
    except ElementTree.ParseError:
        raise TpiError(f"{service}:{action} got no answer: {done.stderr.strip()}") from None
    if code := reply.findtext(".//{*}Error/{*}Code"):
        raise TpiError(f"{service}:{action}: {reply.findtext('.//{*}Error/{*}Message')} ({code})")
    return reply


def assume(region: str, **request: str) -> Keys:
    """With the instance's own keys, which only root can get."""
    reply = _call("sts", _nodes_keys(), "AssumeRole", request, region)
    return {item.tag.rpartition("}")[2]: item.text or "" for item in reply.iterfind(".//{*}Credentials/*")}


def keys() -> Keys:
    controller = read_json(layout.CONTROLLER)
    role, token = controller["role"], controller["token"]
    return assume(controller["region"], RoleArn=role, ExternalId=token, RoleSessionName="tpi-controller")


def _instances(role: Keys, uuid: str, nodes: Sequence[str], states: Sequence[str]) -> list[str]:
    wanted = {"Filter.1.Name": "tag:tpi:uuid", "Filter.1.Value.1": uuid, "Filter.2.Name": "instance-state-name"}
    reply = _call("ec2", role, "DescribeInstances", wanted | _numbered("Filter.2.Value", states))
    return [
        instance.findtext("{*}instanceId", "")
        for instance in reply.iterfind(".//{*}instancesSet/{*}item")
        for tag in instance.iterfind("{*}tagSet/{*}item")
        if tag.findtext("{*}key") == "tpi:node" and tag.findtext("{*}value") in nodes
    ]


def call(service: str, action: str, values: dict[str, str], region: str = "") -> ElementTree.Element:
    return _call(service, keys(), action, values, region)


def _numbered(name: str, values: Sequence[str]) -> dict[str, str]:
    return {f"{name}.{number}": value for number, value in enumerate(values, 1)}


def stop(uuid: str, nodes: Sequence[str]) -> None:
    """EC2 refuses a whole request if one of them is still starting."""
    role, deadline = keys(), time.monotonic() + 300
    while True:
        late = _instances(role, uuid, nodes, ["pending"])
        if ids := _instances(role, uuid, nodes, ["running"]):
            _call("ec2", role, "StopInstances", _numbered("InstanceId", ids))
        if not late or time.monotonic() > deadline:
            return
        time.sleep(5)


def start(uuid: str, nodes: Sequence[str]) -> bool:
    """Whether all are on their way. One that is still stopping has to be asked for again."""
    late = _instances(role := keys(), uuid, nodes, ["stopping"])
    if ids := _instances(role, uuid, nodes, ["stopped"]):
        _call("ec2", role, "StartInstances", _numbered("InstanceId", ids))
    return not late


def tag(uuid: str, node: str, value: str) -> None:
    ids = _instances(role := keys(), uuid, [node], ["pending", "running"])
    _call("ec2", role, "CreateTags", {**_numbered("ResourceId", ids), "Tag.1.Key": WORDS_TAG, "Tag.1.Value": value})
