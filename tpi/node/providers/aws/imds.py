"""Asking EC2's own metadata service, which the firewall lets only root reach."""

import os
import urllib.request

_TIMEOUT = 2


def _send(method: str, path: str, headers: dict[str, str]) -> str:
    service = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254").rstrip("/")
    request = urllib.request.Request(f"{service}/latest/{path}", headers=headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=_TIMEOUT) as reply:
        return str(reply.read().decode())


def get(path: str) -> str:
    """The text at a path such as `meta-data/instance-id`. Raises OSError."""
    token = _send("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    return _send("GET", path, {"X-aws-ec2-metadata-token": token})
