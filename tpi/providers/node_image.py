"""The node image: a system that boots systemd and sshd. Beyond that it only caches the deploys' packages."""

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
from tpi.spec import systems
from tpi.spec.systems import System
from tpi.text import Say
from tpi.tools import steps, system
from tpi.tools.containers import Engine

# As a base, each of these names means Debian's slim image, or the like made from Debian's packages.
_DEBIANS = {each.image: each for each in systems.TESTED if each.distribution == "debian"}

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
systemctl disable munge slurmctld slurmd slurmdbd
systemctl mask {" ".join(MASKED.split())}
install -d -m 700 {layout.HUB.parent}
mkdir -p /etc/systemd/system/ssh.service.d
printf '[Unit]\\nConditionPathExists=/etc/ssh/ssh_host_ed25519_key\\n' > /etc/systemd/system/ssh.service.d/tpi.conf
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
  mount -o remount,bind,rw /sys/fs/cgroup/devices || true
fi
exec /sbin/init
"""


def name(base: str | None = None) -> str:
    return f"localhost/tpi-node:{hashlib.sha256((_RECIPE + (base or systems.DEFAULT.image)).encode()).hexdigest()[:12]}"


def _exists(engine: Engine, image: str) -> bool:
    return engine.succeeds("image", "inspect", image)


def ensure(engine: Engine, say: Say = lambda _: None, base: str | None = None) -> str:
    """The name of the node image, built if need be on `base`, which has to have a tested system."""
    image, base = name(base), base or systems.DEFAULT.image
    if not _exists(engine, image):
        paths.cache().mkdir(parents=True, exist_ok=True)
        with locked(paths.cache() / "image.lock"):
            if not _exists(engine, image):
                source = debian(engine, say, _DEBIANS[base]) if base in _DEBIANS else base
                systems.require_tested(identify(engine, source), f"The image {base}")
                build(engine, source, image, _RECIPE, say)
    return image


def base_of(installed: str) -> str:
    """For the image that a `local` cluster's state has for a node, where Debian 12 is empty."""
    return installed or systems.DEBIAN_12.image


def system_on(engine: Engine, base: str, *, may_pull: bool) -> str | None:
    """The id of the system that nodes have on this base. None if only a pull would tell."""
    if known := systems.of_official_image(base):
        return known.id
    # A tag may have moved since the node image was built on it.
    at_hand = next((image for image in (name(base), base) if _exists(engine, image)), None)
    return identify(engine, at_hand or base) if at_hand or may_pull else None


def identify(engine: Engine, image: str) -> str:
    """The id of the system in an image."""
    flags = ["--rm", "--network=none", "--entrypoint="]
    try:
        return engine.call(*engine.runner("run"), *flags, image, "sh", "-ec", systems.IDENTIFY)
    except TpiError as error:
        raise TpiError(f"tpi cannot tell which system the image {image} has. {error}") from None


def build(engine: Engine, base: str, image: str, recipe: str, say: Say, *changes: str) -> None:
    builder = f"tpi-image-builder-{os.getpid()}"
    try:
        flags = [f"--name={builder}", "--network=host", "--user=root", "--entrypoint="]
        run = [engine.program, *engine.runner("run"), *flags, base, "sh", "-ec", recipe]
        steps.run(f"Building the node image on {base}", run, say)
        engine.call("commit", *(f"--change={each}" for each in ('CMD ["/sbin/init"]', *changes)), builder, image)
    finally:
        engine.succeeds("rm", "--force", builder)


def debian(engine: Engine, say: Say, release: System = systems.DEFAULT) -> str:
    published, bootstrapped = f"{release.image}-slim", f"localhost/tpi-{release.image}"
    for image in (published, bootstrapped):
        if _exists(engine, image):
            return image
    if not steps.from_source():
        try:
            steps.run(f"Pulling {published}", [engine.program, "pull", published], say)
        except TpiError:
            if sys.platform != "linux":
                raise
            say("  It cannot be pulled, so it will be made from Debian's packages.")
        else:
            return published
    if not shutil.which("mmdebstrap"):
        advice = f"Make `{engine.program} pull {published}` work, or install mmdebstrap."
        system.install(["mmdebstrap", "debian-archive-keyring"], say, advice)
    with tempfile.TemporaryDirectory(dir=paths.cache()) as folder:
        archive = str(Path(folder, "debian.tar"))
        steps.run(f"Bootstrapping {release}", ["mmdebstrap", "--variant=apt", release.codename, archive], say)
        engine.call("import", archive, bootstrapped)
    return bootstrapped
