"""Asking slurmdbd, whether or not the controller runs."""

import socket
from pathlib import Path

from tpi.node import slurm

PORT = 6819
CLIENT_SETTINGS = Path("/etc/tpi/sacctmgr.conf")  # A slurm.conf that reaches slurmdbd before the cluster has one.


def listens() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def sacctmgr(*arguments: str, stdin: str = "", timeout: float = 60) -> str:
    command = ("env", f"SLURM_CONF={CLIENT_SETTINGS}", "sacctmgr", "--immediate", "--noheader", "--parsable2")
    try:
        return slurm.call(*command, *arguments, stdin=stdin, timeout=timeout)
    except slurm.ControllerUnavailable:
        raise slurm.SlurmError("Slurm's accounting is not answering. See `tpi doctor`.") from None
    except slurm.SlurmError as error:
        raise slurm.SlurmError(f"Slurm's sacctmgr failed: {str(error).partition(': ')[2]}") from None
