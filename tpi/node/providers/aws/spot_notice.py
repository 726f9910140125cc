"""Root's watch, on a spot instance, for EC2's notice that it takes the machine back in two minutes."""

import contextlib
import os
import time
import urllib.request

from tpi.formats import layout
from tpi.node import slurm

EVERY = 5
_REASON = "tpi:spot"


def ask(path: str) -> str:
    """What EC2's metadata service says. Raises OSError."""
    service = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254").rstrip("/")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(method: str, path: str, headers: dict[str, str]) -> str:
        with direct.open(
            urllib.request.Request(f"{service}/latest/{path}", None, headers, method=method), None, 2
        ) as r:
            return str(r.read().decode())

    token = send("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    return send("GET", path, {"X-aws-ec2-metadata-token": token})


def metadata(path: str) -> str:
    return ask(f"meta-data/{path}")


def _has_notice() -> bool:
    try:
        metadata("spot/instance-action")
    except OSError:  # Also the 404 of an instance that has no notice.
        return False
    return True


def watch(node: str) -> None:
    """The node takes no more jobs, and their runners see the file. Started again by EC2, it takes jobs again."""
    resumed = False
    while True:
        noticed = _has_notice()
        with contextlib.suppress(slurm.SlurmError):
            if noticed:
                resumed = False
                try:
                    slurm.update_nodes([node], "State=DRAIN", f"Reason={_REASON}")
                finally:
                    layout.INTERRUPTION.touch()
                    layout.WAS_INTERRUPTED.touch()
            elif not resumed and not layout.INTERRUPTION.exists():
                if _REASON in slurm.call("sinfo", "--noheader", f"--nodes={node}", "--format=%E", timeout=10):
                    slurm.update_nodes([node], "State=RESUME")
                resumed = True
        time.sleep(EVERY)
