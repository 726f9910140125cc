"""The node image: Debian 13 that boots systemd and sshd. Beyond that it only caches the deploys' packages."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tpi import paths
from tpi.deploys import packages
from tpi.errors import TpiError
from tpi.files import locked
from tpi.formats import layout
from tpi.text import Say
from tpi.tools import steps, system
from tpi.tools.containers import Engine

PUBLISHED_BASE = "debian:13-slim"
BOOTSTRAPPED_BASE = "localhost/tpi-debian:13"

# With libpam-systemd, logind tracks logins as it does on a real server.
_BOOT = ["systemd", "systemd-sysv", "dbus", "libpam-systemd", "openssh-server", "sudo", "iproute2"]
# Units that would act on the host, or that have nothing to do in a container.
MASKED = """
    apt-daily.timer apt-daily-upgrade.timer console-getty.service dpkg-db-backup.timer e2scrub_all.timer
    e2scrub_reap.service fstrim.timer getty.target proc-sys-fs-binfmt_misc.automount sys-kernel-config.mount
    sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service systemd-modules-load.service
    systemd-sysctl.service dev-hugepages.mount sys-fs-fuse-connections.mount systemd-pstore.service
"""
_RECIPE = f"""
export DEBIAN_FRONTEND=noninteractive
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
printf 'path-exclude=/usr/share/%s/*\\n' doc info locale man > /etc/dpkg/dpkg.cfg.d/tpi
apt-get update
apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {" ".join(_BOOT + packages.IN_IMAGE)}
apt-get clean
systemctl disable mariadb munge slurmctld slurmd slurmdbd
systemctl mask {" ".join(MASKED.split())}
install -d -m 700 {layout.HUB.parent}
mkdir -p /etc/systemd/system/ssh.service.d
printf '[Unit]\\nConditionPathExists=/etc/ssh/ssh_host_ed25519_key\\n' > /etc/systemd/system/ssh.service.d/tpi.conf
rm -rf /var/lib/mysql/*
rm -f /usr/sbin/policy-rc.d /etc/munge/munge.key /etc/ssh/ssh_host_* /var/lib/dbus/machine-id
: > /etc/machine-id
"""


# Each node has its own cgroup namespace, and makes its part of the tree writable for systemd and Slurm.
# Podman's --systemd=always is no substitute: on cgroup v1 it has nodes share, and change, the host's tree.
START_SYSTEMD = """
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mount -o remount,bind,rw /sys/fs/cgroup
else
  mount -o remount,bind,rw /sys/fs/cgroup/systemd
  mount -o remount,bind,rw /sys/fs/cgroup/freezer
fi
exec /sbin/init
"""


def name(base: str | None = None) -> str:
    return f"localhost/tpi-node:{hashlib.sha256((_RECIPE + (base or PUBLISHED_BASE)).encode()).hexdigest()[:12]}"


def _exists(engine: Engine, image: str) -> bool:
    return engine.succeeds("image", "inspect", image)


def ensure(engine: Engine, say: Say = lambda _: None, base: str | None = None) -> str:
    """The name of the node image, built if need be on `base`, a team's own Debian or Ubuntu image."""
    image = name(base)
    if not _exists(engine, image):
        paths.cache().mkdir(parents=True, exist_ok=True)
        with locked(paths.cache() / "image.lock"):
            if not _exists(engine, image):
                build(engine, base or debian(engine, say), image, _RECIPE, say)
    return image


def build(engine: Engine, base: str, image: str, recipe: str, say: Say, *changes: str) -> None:
    builder = f"tpi-image-builder-{os.getpid()}"
    try:
        flags = [f"--name={builder}", "--network=host", "--user=root", "--entrypoint="]
        run = [engine.program, *engine.runner("run"), *flags, base, "sh", "-ec", recipe]
        steps.run(f"Building the node image on {base}", run, say)
        engine.call("commit", *(f"--change={each}" for each in ('CMD ["/sbin/init"]', *changes)), builder, image)
    finally:
        engine.succeeds("rm", "--force", builder)


def debian(engine: Engine, say: Say) -> str:
    for image in (PUBLISHED_BASE, BOOTSTRAPPED_BASE):
        if _exists(engine, image):
            return image
    if not steps.from_source():
        try:
            steps.run(f"Pulling {PUBLISHED_BASE}", [engine.program, "pull", PUBLISHED_BASE], say)
        except TpiError:
            if sys.platform != "linux":
                raise
            say("  It cannot be pulled, so it will be made from Debian's packages.")
        else:
            return PUBLISHED_BASE
    if not shutil.which("mmdebstrap"):
        advice = f"Make `{engine.program} pull {PUBLISHED_BASE}` work, or install mmdebstrap."
        system.install(["mmdebstrap", "debian-archive-keyring"], say, advice)
    with tempfile.TemporaryDirectory(dir=paths.cache()) as folder:
        archive = str(Path(folder, "debian.tar"))
        steps.run("Bootstrapping Debian 13", ["mmdebstrap", "--variant=apt", "trixie", archive], say)
        engine.call("import", archive, BOOTSTRAPPED_BASE)
    return BOOTSTRAPPED_BASE
