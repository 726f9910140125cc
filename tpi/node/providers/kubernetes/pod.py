"""A pod's first process, and what lets the next pod be the same node. Stands alone, since it runs before any deploy.

A pod has no disk of its own. `keep` saves how its system differs from its image to the state volume, and `boot` puts
that back before systemd starts. The root stays the one that the runtime made, with the drivers that it put there.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import TypedDict

FORMAT = 1

GIVEN = Path("/etc/tpi-pod")  # From the cluster's two ConfigMaps.
SCRIPT = GIVEN / "pod.py"
API_ADDRESS = Path("/run/tpi-pod/api")

_STATE = Path("/var/lib/tpi")
_SAVED = _STATE / "keys/pods"
_BEGUN = Path("/run/tpi-pod/begun.json")
_SYSTEM = ("etc", "home", "opt", "root", "srv", "usr", "var")
_LEFT_OUT = ("etc/ld.so.cache", "var/cache", "var/lib/apt/lists", "var/lib/slurm/slurmd", "var/log", "var/tmp")
_NOTES = "tpi-pod.json"  # The first member of a saved system.
_GKE_DRIVER = Path("/usr/local/nvidia")

Listing = dict[str, str]  # For each path, what differs once it has been changed.


class Identity(TypedDict):
    """A saved system is of one image, and of one machine under this node's name."""

    image: str
    generation: str


class Notes(TypedDict, total=False):
    """What a saved system says of itself. It is not in `tpi.formats`, which this script cannot import."""

    format: int
    being: Identity
    hold: str  # The mark of the last hold that the node has acted on.
    removed: list[str]  # The image's paths that the system no longer has.


def _mount_points() -> list[str]:
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point).lstrip("/") for point in points]


def listing(root: Path, mounted: list[str]) -> Listing:
    """The system's files, less what is mounted or is of no use to the next pod."""
    skipped = [re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in (*_LEFT_OUT, *mounted) if path.startswith(_SYSTEM)]
    prune = [argument for path in skipped for argument in ("-path", path, "-o")]
    tops = [name for name in _SYSTEM if (root / name).exists()]
    command = ["find", *tops, "-ignore_readdir_race", "(", *prune, "-type", "s", ")", "-prune", "-o"]
    done = subprocess.run([*command, "-printf", r"%p\0%y %C@ %s\0"], cwd=root, stdout=subprocess.PIPE, check=True)
    fields = os.fsdecode(done.stdout).split("\0")
    return dict(zip(fields[::2], fields[1::2], strict=False))


def save(root: Path, file: Path, image: Listing, now: Listing, notes: Notes) -> None:
    """Save how `now` differs from `image`. It replaces the earlier file in one step."""
    removed = [path for path, mark in image.items() if now.get(path, " ")[0] != mark[0]]
    new = file.with_suffix(".new")
    with tarfile.open(new, "w", format=tarfile.PAX_FORMAT) as archive:
        member = tarfile.TarInfo(_NOTES)
        member.pax_headers = {"comment": json.dumps({**notes, "format": FORMAT, "removed": removed})}
        archive.addfile(member)
    changed = b"".join(os.fsencode(path) + b"\0" for path, mark in now.items() if image.get(path) != mark)
    flags = ["--numeric-owner", "--xattrs", "--xattrs-include=security.capability", "--ignore-failed-read"]
    command = ["tar", "--append", f"--file={new}", *flags, "--no-recursion", "--null", "--files-from=-"]
    if (done := subprocess.run(command, input=changed, cwd=root, capture_output=True)).returncode > 1:
        new.unlink()
        sys.exit(f"This node's configuration cannot be saved: {done.stderr.decode(errors='replace')[-300:]}")
    with new.open("rb") as written:
        os.fsync(written.fileno())
    new.rename(file)


def notes_of(file: Path) -> Notes:
    """The notes of a saved system. Empty if there is none that this tpi can restore."""
    try:
        with tarfile.open(file, "r:") as archive:
            first = archive.next()
            notes: Notes = json.loads(first.pax_headers["comment"]) if first else {}
    except FileNotFoundError:
        return {}
    return notes if notes.get("format") == FORMAT else {}


def restore(root: Path, file: Path, mounted: list[str]) -> None:
    """Put a saved system back. What is mounted now stays, such as the files of a newer driver."""
    for name in notes_of(file)["removed"]:
        if not any(f"{point}/".startswith(f"{name}/") or name.startswith(f"{point}/") for point in mounted if point):
            if (path := root / name).is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif os.path.lexists(path):
                path.unlink()
    flags = ["--numeric-owner", "--xattrs", "--xattrs-include=security.capability", "--anchored", "--no-wildcards"]
    excluded = [f"--exclude={path}" for path in (_NOTES, *mounted) if path]
    subprocess.run(["tar", "--extract", f"--file={file}", *flags, *excluded], cwd=root, check=True, capture_output=True)


def _given(name: str) -> str:
    return (GIVEN / name).read_text() if (GIVEN / name).exists() else ""


def _require_a_fit_state_volume(node: str) -> None:
    try:
        _STATE.chmod(0o755)
        for folder in (_SAVED.parent, _SAVED, _SAVED.parent / "hosts"):
            folder.mkdir(mode=0o700, exist_ok=True)
        (probe := _SAVED / f"{node}.probe").touch()
        os.chown(probe, 1, 1)
        owner = probe.stat().st_uid
        probe.unlink()
    except PermissionError:
        owner = None
    if owner != 1:
        sys.exit(
            "root cannot give files on the state volume to other users. "
            "Destroy the cluster, and choose a `kubernetes.storage_class` that neither squashes root nor fixes owners"
        )


def _take_name(node: str, address: str) -> None:
    socket.sethostname(node)
    Path("/etc/hostname").write_text(f"{node}\n")
    hosts, own = Path("/etc/hosts"), f"{address}\t{node}\n"
    hosts.write_text(own + hosts.read_text().replace(own, ""))


def _install_host_key(node: str) -> None:
    """The key is made here, and stays on the state volume for whatever replaces the node."""
    key, installed = _SAVED.parent / "hosts" / node, "/etc/ssh/ssh_host_ed25519_key"
    if not (public := key.with_suffix(".pub")).exists() or not public.stat().st_size:
        key.unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key], check=True)
    shutil.copy(key, installed)
    shutil.copy(public, f"{installed}.pub")


def _find_drivers() -> None:
    """On GKE the GPUs' drivers are mounted in a folder that nothing looks in."""
    if (_GKE_DRIVER / "lib64").is_dir():
        Path("/etc/ld.so.conf.d/tpi-gke.conf").write_text(f"{_GKE_DRIVER}/lib64\n")
        for program in _GKE_DRIVER.glob("bin/nvidia-*"):
            if not os.path.lexists(link := Path("/usr/local/bin", program.name)):
                link.symlink_to(program)
    subprocess.run(["ldconfig"], capture_output=True)


def _open_devices(mounted: list[str]) -> None:
    """Open GPUs and RDMA devices to all.

    They come with the groups of the machine, which mean nothing here. Only the pod's own copies are changed.
    """
    for pattern in ("kfd", "dri/renderD*", "infiniband/uverbs*", "infiniband/rdma_cm"):
        for device in Path("/dev").glob(pattern):
            if not any(f"{device}/".startswith(f"/{point}/") for point in mounted if point.startswith("dev/")):
                device.chmod(0o666)


def boot() -> None:
    """Make this pod the node that it was, and become systemd."""
    node, mounted, root = os.environ["TPI_POD_NODE"], _mount_points(), Path("/")
    _require_a_fit_state_volume(node)
    identity = Identity(image=os.environ["TPI_POD_IMAGE"], generation=_given(f"generation.{node}"))
    _BEGUN.parent.mkdir(mode=0o700, exist_ok=True)
    _BEGUN.write_text(json.dumps({"node": node, "being": identity, "image": listing(root, mounted)}))

    if (notes := notes_of(_SAVED / f"{node}.tar")).get("being") == identity:
        restore(root, _SAVED / f"{node}.tar", mounted)
        if notes["hold"] != _given(f"hold.{node}"):
            subprocess.run(["sh", "-e", GIVEN / "hold.sh"], check=True, capture_output=True)
    else:
        subprocess.run(["sh", "-e", GIVEN / "admins.sh"], check=True, capture_output=True)
    _take_name(node, os.environ["TPI_POD_ADDRESS"])
    _install_host_key(node)
    _find_drivers()
    _open_devices(mounted)
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    API_ADDRESS.write_text(f"https://{f'[{host}]' if ':' in host else host}:{port}")
    environment = {"container": "other", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    os.execvpe("unshare", ["unshare", "--cgroup", "sh", "-e", f"{GIVEN}/init.sh"], environment)


def keep() -> None:
    """Save this pod's system, at the end of its deploys."""
    begun, root = json.loads(_BEGUN.read_text()), Path("/")
    node, now = begun["node"], listing(root, _mount_points())
    save(root, _SAVED / f"{node}.tar", begun["image"], now, {"being": begun["being"], "hold": _given(f"hold.{node}")})


if __name__ == "__main__":
    try:
        {"boot": boot, "keep": keep}[sys.argv[1]]()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed: {(error.stderr or b'').decode(errors='replace').strip()[-300:]}")
    except (OSError, tarfile.TarError) as error:
        sys.exit(str(error))
