"""The GPUs' device files, and whether this node's kernel can keep a process from them."""

import contextlib
import logging
import os
import stat
import subprocess
from pathlib import Path

from tpi.formats import layout
from tpi.formats.confinement import WorkerSettings

log = logging.getLogger(__name__)

CGROUPS = Path("/sys/fs/cgroup")

_MEMORY_MAJOR = 1  # Of /dev/null and its kind, which no job can do without.
_PROBE_WITHIN = 30


def cgroup_version() -> int:
    return 2 if (CGROUPS / "cgroup.controllers").exists() else 1


def gpu_files(worker: WorkerSettings) -> list[Path]:
    """Slurm's names for the GPUs."""
    name = layout.PLACEHOLDER_DEVICE if worker["placeholders"] else layout.DEVICE
    return [Path(f"{name}{index}") for index in range(worker["gpus"])]


def number(file: Path) -> tuple[int, int] | None:
    """The major and minor number of a character device. None for anything else."""
    with contextlib.suppress(OSError):
        if stat.S_ISCHR((found := file.stat()).st_mode):
            return os.major(found.st_rdev), os.minor(found.st_rdev)
    return None


def make_placeholders(files: list[Path]) -> None:
    """Give each placeholder a device of its own, in place of its link to /dev/null, if the container may have one."""
    for minor, file in enumerate(files):
        if not file.is_symlink():
            continue
        new = file.with_name(f".{file.name}")
        try:
            os.mknod(new, stat.S_IFCHR, os.makedev(layout.PLACEHOLDER_MAJOR, minor))
            new.chmod(0o666)
            if os.access(new, os.R_OK | os.W_OK):
                new.rename(file)
        except PermissionError:
            return
        finally:
            new.unlink(missing_ok=True)


def are_distinct(files: list[Path]) -> bool:
    """Whether there are any, and a job that is kept from one of them loses nothing else."""
    numbers = {found for found in map(number, files) if found and found[0] != _MEMORY_MAJOR}
    return len(numbers) == len(files) > 0


def can_be_denied(files: list[Path]) -> bool:
    """Whether the kernel can keep a job from these. Where Slurm tries in vain, no job starts."""
    try:
        _try_with_systemd(files[0])
        if cgroup_version() == 1:
            _try_a_list(files[0], set(filter(None, map(number, files))))
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("This node cannot keep jobs from GPUs that they were not given: %s", error)
        return False
    return True


def _try_with_systemd(file: Path) -> None:
    """It denies nothing where the tree is read-only, or root may load no BPF program, as in a user namespace."""
    run = ["systemd-run", "--quiet", "--wait", "--collect", "--property=DefaultDependencies=no"]
    _call(*run, "--property=DevicePolicy=closed", "test", "!", "-r", str(file))


def _try_a_list(file: Path, numbers: set[tuple[int, int]]) -> None:
    """In version 1, a container can allow only what it has with the same rights, and deny only what it has by name."""
    (probe := CGROUPS / "devices/tpi-probe").mkdir(exist_ok=True)
    try:
        for rule in ("devices.allow", "devices.deny"):
            for major, minor in numbers:
                (probe / rule).write_text(f"c {major}:{minor} rwm")
        _call("sh", "-c", 'echo $$ > "$0" && test ! -r "$1"', str(probe / "cgroup.procs"), str(file))
    finally:
        probe.rmdir()


def _call(*command: str) -> None:
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_PROBE_WITHIN)
