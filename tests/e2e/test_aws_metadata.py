"""The real firewall rules, stand-in and clients, before a made-up metadata service at an address of the test's own."""

import secrets
import shlex
import sysconfig

import pytest

from tests.support.aws.metadata import API, IPV4, IPV6
from tests.support.client import REPOSITORY, until
from tests.support.processes import run
from tpi.deploys.providers import aws_metadata
from tpi.providers import node_image
from tpi.tools.containers import Engine

SET_UP = f"""
ip address add {IPV4}/32 dev lo; ip address add {IPV6}/128 dev lo
groupadd tpi-users; useradd --groups tpi-users ada; useradd --groups tpi-users bob; useradd outsider
echo bob:30000:100 > /etc/subuid; echo AWS_ENDPOINT_URL={API} > /etc/environment
nft --file -
"""
KEYS = "latest/meta-data/iam/security-credentials/c-node"


@pytest.fixture(scope="module")
def node():
    """Runs a command as a user."""
    engine, name = Engine.default(), f"tpi-test-metadata-{secrets.token_hex(3)}"
    flags = [f"--name={name}", "--detach", "--network=none", "--cap-add=NET_ADMIN", "--cap-add=SYS_ADMIN"]
    flags += [f"--volume={REPOSITORY}:/repository:ro", f"--volume={sysconfig.get_path('purelib')}:/packages:ro"]
    flags += [f"--env=AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{IPV4}", "--env=PYTHONPATH=/repository:/packages"]

    def as_user(user, command, status=0):
        return run(engine.program, "exec", f"--user={user}", name, "sh", "-ec", command, status=status).out.strip()

    try:
        serve = ["python3", "-m", "tests.support.aws.metadata", str(aws_metadata.PORT)]
        engine.call(*engine.runner("run"), *flags, node_image.ensure(engine), *serve)
        engine.call("exec", "--interactive", name, "sh", "-ec", SET_UP, stdin=aws_metadata.rules(IPV4, IPV6).encode())
        until(lambda: as_user("ada", get("latest/meta-data/instance-id"), None) == "i-0123")
        yield as_user
    finally:
        engine.remove(name)


def get(*paths, host=IPV4):
    curl = f"curl --silent --path-as-is --noproxy '*' http://{host}"
    token = f"token=$({curl}/latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60')"
    return "; ".join([token, *(f'{curl}/{path} -H "X-aws-ec2-metadata-token: $token"' for path in paths)])


def test_clients_find_their_users_own_keys_with_no_set_up(node):
    boto3 = f"boto3.client('s3', endpoint_url='{API}').list_buckets()['Buckets'][0]['Name']"
    assert node("ada", f'python3 -c "import boto3; print({boto3})"') == "user.ada"
    assert node("bob", f"rclone lsf :s3: --s3-env-auth --s3-provider Other --s3-endpoint {API}") == "user.bob/"


def test_only_root_gets_the_instances_keys(node):
    assert '"INSTANCE"' in node("root", get(KEYS))
    assert '"user.ada"' in node("ada", f"unshare --map-root-user sh -ec {shlex.quote(get(KEYS))}")
    assert '"user.bob"' in node("30099:30099", get(KEYS))
    assert '"user.bob"' in node("bob", get(KEYS, host=f"[::ffff:{IPV4}]"))
    for stranger in ("outsider", "30100:30100"):
        assert node(stranger, get(KEYS, "latest/meta-data/instance-id")) == "i-0123"
    assert '"INSTANCE"' in node("root", get(KEYS, host=f"[{IPV6}]"))
    assert node("ada", get(KEYS, host=f"[{IPV6}]"), status=None) == ""


def test_no_other_spelling_of_the_path_is_passed_on_and_a_token_is_needed(node):
    odd = [KEYS.replace("cred", "%63red"), KEYS.replace("iam", "x/../iam"), KEYS.replace("iam", "/iam"), f"{KEYS}?x"]
    assert node("ada", get(*odd, "latest/api/token")) == ""
    assert node("ada", f"curl --silent --noproxy '*' --write-out %{{http_code}} http://{IPV4}/{KEYS}") == "401"
