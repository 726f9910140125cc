"""What a stop and a start have to do about spot instances that EC2 has interrupted."""

from tpi import text
from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.lifecycle.updates import Say
from tpi.node.providers.aws import spot_requests
from tpi.providers.aws.spot import SpotWorkers


def _of(cluster: Descriptor) -> SpotWorkers | None:
    return SpotWorkers(cluster.uuid, cluster.site) if cluster.provider == "aws" else None


def with_uploads(cluster: Descriptor, login_is_on: bool) -> list[str]:
    """The nodes whose disks may have files that are in no bucket yet. Only the login node can rule that out."""
    if not _of(cluster) or not any(mount["type"] == "object" and not mount["read_only"] for mount in cluster.mounts):
        return []
    everyone = [node.name for node in cluster.nodes]
    try:
        return list(activity.ask(cluster, "unsent-uploads")["unsent"]) if login_is_on else everyone
    except TpiError:
        return everyone


def keep_stopped(cluster: Descriptor, keep: list[str], say: Say) -> None:
    """Once every node has been stopped."""
    if not (workers := _of(cluster)):
        return
    if gone := spot_requests.release(workers, cluster.login.name, keep):
        say(
            f"EC2 had interrupted {text.some(gone)}, and would have started them again, so they were terminated. "
            f"`tpi cluster start {cluster.id}` launches others."
        )
    if interrupted := workers.interrupted():
        if cluster.login.name in interrupted:  # No other node is there to tell it.
            workers.halt_at_boot(interrupted[cluster.login.name], True)
        say(f"EC2 has interrupted {text.some(sorted(interrupted))}. Once it starts them again, they power off.")


def leave_to_ec2(cluster: Descriptor, say: Say) -> list[str]:
    """Before a start: the workers that only EC2 can start."""
    if not (workers := _of(cluster)) or not (interrupted := workers.interrupted()):
        return []
    names = sorted(interrupted)
    message = (
        f"EC2 has interrupted {text.some(names)}, and starts them again when it has capacity. "
        f"`tpi cluster replace {names[0]}` asks for another machine now."
    )
    if cluster.login.name in interrupted:
        workers.halt_at_boot(interrupted[cluster.login.name], False)
        raise TpiError(message)
    say(f"warning: {message}")
    return names


def released(cluster: Descriptor) -> list[str]:
    """The workers that have no instance. Ask only if none is lost."""
    if not (workers := _of(cluster)):
        return []
    return sorted({node.name for node in cluster.workers} - {each.node for each in workers.instances()})


def forget_released(cluster: Descriptor) -> None:
    """Once they have been launched again."""
    if workers := _of(cluster):
        workers.forget_released()
