"""Asking slurmdbd, whether or not the controller runs."""

import socket
import subprocess

from tpi.node.accounting import CLIENT_SETTINGS, PORT
from tpi.node.slurm import SlurmError
from tpi.node.system import machine_env


def listens() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def sacctmgr(*arguments: str, timeout: float = 60) -> str:
    try:
        done = subprocess.run(
            ["sacctmgr", "--immediate", "--noheader", "--parsable2", *arguments],
            env={**machine_env.FIXED, "SLURM_CONF": str(CLIENT_SETTINGS)},
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError("Slurm's accounting is not answering.") from None
    if done.returncode:
        raise SlurmError(f"Slurm's sacctmgr failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
