"""Changes for a worker that is asleep or out of reach. Its steward runs them as a script as soon as it is back."""

from tpi.deploys import base, drift, firewall, shutdown, storage, users
from tpi.deploys.operations import deploy, put, recording, unless
from tpi.deploys.providers import kubernetes
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.system import missed_updates


@deploy("Changes for a sleeping worker")
def leave(settings: NodeSettings) -> None:
    """Runs on the login node, with the worker's settings."""
    with recording() as lines:
        for each in (
            drift.begin,
            base.configure,
            users.configure,
            firewall.configure,
            storage.configure,
            users.release,
            shutdown.configure,
            kubernetes.configure,
            drift.end,
            kubernetes.keep,
        ):
            each(settings)
    put(layout.CATCH_UP / settings.node.name, "\n".join([*lines, "systemctl start --no-block slurmd\n"]), "600")


@deploy("Accounts for a worker that is out of reach")
def leave_accounts(settings: NodeSettings) -> None:
    """Runs on the login node too. These end a leaver's processes. All else waits for an update that reaches it."""
    with recording() as lines:
        for each in (drift.begin, users.configure, drift.end, kubernetes.keep):
            each(settings)
    put(layout.CATCH_UP / settings.node.name, "\n".join(lines) + "\n", "600")
    put(missed_updates.note(settings.node.name), settings.options.unreached)


@deploy("Note of a missed update")
def readmit(settings: NodeSettings) -> None:
    unless(f"[ ! -e {missed_updates.note(settings.node.name)} ]", f"rm {missed_updates.note(settings.node.name)}")


@deploy("Changes that were left for it")
def forget(settings: NodeSettings) -> None:
    script = layout.CATCH_UP / settings.node.name
    unless(f"[ ! -e {script} ]", f"flock {layout.CATCH_UP_LOCK} rm -f {script}")
