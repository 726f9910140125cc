"""The keys of the stacks that these tests plan."""

from tests.support.client import public_key

ADMIN = public_key("operator")
AWS = {"region": "us-east-1", "ssh_from": ["203.0.113.7"]}
TRAIN = {"provider": "aws", "instance_type": "8xH200", "nodes": 2, "admins": [ADMIN], "aws": AWS}
OWN = {"provider": "ssh", "instance_type": "8xH200", "admins": [ADMIN], "ssh": {"hosts": ["a", "b"]}}
