"""What scripts that were written for other machines and clusters take for granted."""

import logging
import os
from pathlib import Path

from tpi.errors import TpiError
from tpi.node.hardware import local_disk

log = logging.getLogger(__name__)

# GNU's would answer OMP_NUM_THREADS, which is one process's share. Scripts divide its answer themselves.
_NPROC = """\
#!/bin/sh
[ $# = 0 ] || PATH=/usr/bin:/bin OMP_NUM_THREADS={cores} exec nproc "$@"
echo {cores}
"""


def programs(folder: Path, cores: int) -> Path:
    """Make this folder, with the programs that go before the system's on PATH."""
    folder.mkdir()
    (folder / "nproc").write_text(_NPROC.format(cores=cores))
    (folder / "nproc").chmod(0o755)
    return folder


def variables(work: Path, scratch: str) -> dict[str, str]:
    return {
        "PWD": str(work),
        "SLURM_SUBMIT_DIR": str(work),
        "SLURM_TMPDIR": scratch,
        # By default both are in the home, where nodes that compile at once get "Stale file handle" from NFS.
        "TRITON_CACHE_DIR": _kernel_cache(),
        # Here a job that is killed while it builds also leaves a lock, for which all later ones would wait.
        "TORCH_EXTENSIONS_DIR": "/tmp/torch_extensions",
    }


def _kernel_cache() -> str:
    """A folder on the node for this user's jobs. It lies among their images, and goes as those do when unused."""
    try:
        (folder := local_disk.images() / "triton").mkdir(exist_ok=True)
        os.utime(folder)
    except (OSError, TpiError) as error:
        log.warning("A job's compiled kernels are not kept for the next: %s", error)
        return "/tmp/triton"
    return str(folder)
