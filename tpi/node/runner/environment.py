"""A job's virtual environment and variables."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tpi.errors import TpiError
from tpi.files import read_json
from tpi.formats import layout
from tpi.node.jobs import job_secrets
from tpi.node.jobs.records import Attempt
from tpi.node.runner import frameworks
from tpi.node.runner.frameworks import Place
from tpi.node.system import machine_env

DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_PIP = "#!{python}\nimport sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"


class Environment(NamedTuple):
    sandbox: list[str]  # What goes before bash on its command line.
    bash: str
    variables: dict[str, str]


def prepare(
    job: dict[str, Any],
    attempt: Attempt,
    place: Place,
    scratch: Path,
    token: str,
    goes_on: Callable[[str | None], None],
    report: Callable[..., None],
) -> Environment:
    """Make the virtual environment or unpack the image, in `scratch`. `goes_on` raises once the job has to stop."""
    record, plan, image = attempt.record, job["plan"], None
    secrets = read_json(record.secrets) if job["spec"]["secrets"] else {}
    if secrets is None:
        raise TpiError(job_secrets.GONE)
    (scratch / "scratch").mkdir()
    node, own = of_the_node(), job["spec"]["env"] | secrets
    tpi = of_tpi(job, attempt, place, scratch / "scratch") | frameworks.lasting_variables(job, place, token)
    if plan["image"]:
        from tpi.node.runner.images import Fetcher

        fetcher = Fetcher(record, plan["image"], goes_on, lambda warning: report("warning", text=warning))
        image = fetcher.fetch(record.work, scratch / "root", node)
        report("image", text=image.digest)
        variables = merge(in_image(node, image.variables), tpi, own)
    else:
        create_venv(venv := scratch / "venv", job["spec"]["python"])
        variables = merge(node, tpi | {"VIRTUAL_ENV": str(venv)}, own)
        variables["PATH"] = f"{venv}/bin:{variables['PATH']}"
    if not (image or plan["volumes"] or plan["scratch_mb"]):
        return Environment([], "/bin/bash", variables)
    from tpi.node.runner import sandbox

    return Environment(*sandbox.build(plan, image, variables), variables)


def interpreter(version: str | None) -> str | None:
    return sys.executable if version in (None, _OWN_VERSION) else shutil.which(f"python{version}", path=_PATH)


def create_venv(folder: Path, version: str | None) -> None:
    python = interpreter(version)
    if python is None:
        raise TpiError(f"this node has no python{version}")
    if python != sys.executable:
        made = subprocess.run([python, "-m", "venv", folder], capture_output=True, text=True)
        if made.returncode:
            raise TpiError(f"python{version} could not make a virtual environment: {made.stdout}{made.stderr}")
        return

    import venv

    # Installing pip takes seconds, so the environment refers to the node's unpacked copy instead.
    # What the job installs comes earlier on the path, a newer pip included.
    venv.EnvBuilder(symlinks=True).create(folder)
    (folder / f"lib/python{_OWN_VERSION}/site-packages/tpi-seed.pth").write_text(f"{layout.SEED}\n")
    for name in ("pip", "pip3", f"pip{_OWN_VERSION}"):
        (folder / "bin" / name).write_text(_PIP.format(python=folder / "bin/python"))
        (folder / "bin" / name).chmod(0o755)


def of_the_node() -> dict[str, str]:
    """Slurm's variables, and those that the user would have after logging in."""
    account = pwd.getpwuid(os.getuid())
    names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name, "SHELL": "/bin/bash"}
    return {**os.environ, "PATH": _PATH, **machine_env.variables(), **names}


def of_tpi(job: dict[str, Any], attempt: Attempt, place: Place, scratch: Path) -> dict[str, str]:
    variables = {
        "PYTHONUNBUFFERED": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "SLURM_JOB_NAME": job["id"],  # These two as in a batch script, not as in the runner's step.
        "SLURM_JOB_NUM_NODES": str(len(place.nodes)),
        "TPI_JOB_ID": job["id"],
        "TPI_CLUSTER_ID": job["cluster"],
        "TPI_ATTEMPT": str(attempt.number),
        "TPI_NODE_RANK": str(place.rank),
        "TPI_NUM_NODES": str(len(place.nodes)),
        "TPI_NODES": ",".join(place.nodes),
        "TPI_NODE_IP": _address(place.nodes[place.rank]),
        "TPI_GPUS": str(job["resources"]["gpus"]),
        "TPI_CPUS": str(job["resources"]["cpus"]),
        "TPI_SHARED": str(attempt.record.work),
        "TPI_SCRATCH": next((path for path in job["plan"]["scratch_mb"] if path != "/dev/shm"), str(scratch)),
    }
    if job.get("sweep"):
        variables["TPI_SWEEP_ID"] = job["sweep"]["id"]
    if not job["resources"]["gpus"]:  # Slurm leaves these unset, which would show the job every GPU.
        variables |= dict.fromkeys(DEVICES, "")
    return variables


def merge(node: dict[str, str], tpi: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """`own` are the job file's and the secrets, which override the rest."""
    merged = node | tpi
    if {"AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE"} & own.keys():
        merged.pop("AWS_CONFIG_FILE", None)  # The job's own keys are not for the server of an attached bucket.
    return merged | own


def in_image(node: dict[str, str], image: dict[str, str]) -> dict[str, str]:
    """The image says where its software is. The node says who runs it, and on which devices."""
    personal = {name: node[name] for name in ("HOME", "USER", "LOGNAME", *DEVICES) if name in node}
    # What `pip install` put in ~/.local by hand is for the node's Python.
    return node | {"PATH": _PATH, "PYTHONNOUSERSITE": "1"} | image | personal


def _address(node: str) -> str:
    try:
        return socket.gethostbyname(node)
    except OSError:
        return node
