"""Commands and restarts that follow a change to files.

pyinfra's way is `systemd.service(restarted=True, _if=upload.did_change)`. That forgets the restart if an update is cut
off after the upload, and misses a file on the state volume that another node has written. Here a stamp on the node
holds a digest of the files as they were when the command last succeeded.

Stamps outlive a version of tpi. To rename one, or to change its list of files, runs its command on every node.
"""

from collections.abc import Sequence
from pathlib import Path

from pyinfra import host
from pyinfra.api import operation

from tpi.deploys import assets
from tpi.deploys.facts.checks import StampIsCurrent, digest_command
from tpi.deploys.operations.commands import Repair, Repairs
from tpi.formats import layout


@operation()
def command(
    stamp: str,
    watched: Sequence[str | Path],
    command: str,
    test: str = "true",
    about: str = "",
    explain: str = "",
    settings: str = "",
) -> Repairs:
    """Run a command if files differ from when it last succeeded.

    + stamp: the name of the stamp
    + watched: the files, of which any may be missing
    + command: shell
    + test: shell. If it fails, the command runs though the files are the same
    + about: what is wrong if the command has to run, for a report of drift
    + explain: shell that may print something more exact, in place of `about`
    + settings: text that counts as one more file
    """
    if not host.get_fact(StampIsCurrent, stamp=stamp, watched=watched, test=test, settings=settings):
        write_stamp = f'mkdir -p {layout.STAMPS} && echo "$digest" > {layout.STAMPS / stamp}'
        yield Repair(
            f"digest=$({digest_command(watched, settings)}) && {{ {command}\n}} && {write_stamp}",
            about or f"'{stamp}' is not as the last update left it",
            explain,
        )


@operation()
def service(service: str, watched: Sequence[str | Path], restart: str | None = None, settings: str = "") -> Repairs:
    """Keep a systemd service running, and restart it when files have changed.

    + service: its name, which is also the stamp's
    + watched: the files that it reads as it starts
    + restart: shell that restarts it, if `systemctl restart` is not enough
    + settings: what it reads of a file that is not watched, since other parts of that may change under it
    """
    is_active = f"systemctl is-active --quiet {service}"
    yield from command._inner(
        stamp=service,
        watched=watched,
        command=restart or assets.shell("restart-service.sh", SERVICE=service),
        test=is_active,
        about=f"{service} has not been restarted since its settings changed",
        explain=f"{is_active} || echo {service} is stopped",
        settings=settings,
    )


@operation()
def enabled(stamp: str, units: Sequence[str], watched: Sequence[str | Path], then: str = "true") -> Repairs:
    """Have systemd start units at boot, and read their files again when those have changed.

    + stamp: the name of the stamp
    + units: their names
    + watched: their files and drop-ins
    + then: shell that runs once systemd has read them
    """
    names = " ".join(units)
    disabled = f"for unit in {names}; do systemctl is-enabled --quiet $unit || echo $unit does not start at boot; done"
    yield from command._inner(
        stamp=stamp,
        watched=watched,
        command=f"systemctl unmask --no-reload {names} && systemctl enable --no-reload {names} && "
        f"systemctl daemon-reload && {then}",
        test=f'[ -z "$({disabled})" ]',
        explain=disabled,
    )
