"""Installing the Pulumi engine: Pulumi's release, else a build from its Go modules."""

import os
import sys
from pathlib import Path

from tpi.files import write_atomic
from tpi.text import Say
from tpi.tools import programs
from tpi.tools.pulumi import LANGUAGE_HOST, VERSION, find, own_engine

RELEASES = "https://github.com/pulumi/pulumi/releases/download"

_MODULE = "github.com/pulumi/pulumi"
_OUR_HOST = '#!/bin/sh\nexec "${PULUMI_PYTHON_CMD:-python3}" -P -m tpi.tools.language_host "$@"\n'


def ensure(say: Say) -> Path:
    """Install the engine if there is none. Gives its path."""
    if engine := find():
        return engine
    programs.install(own_engine().parent, lambda work: _download(work, say), lambda work, why: _build(work, say, why))
    return own_engine()


def _download(work: Path, say: Say) -> None:
    machine = programs.machine().replace("amd64", "x64")
    base = f"{os.environ.get('TPI_PULUMI_RELEASES') or RELEASES}/v{VERSION}"
    say(f"Downloading Pulumi {VERSION}…")
    archive, checksums = f"pulumi-v{VERSION}-{sys.platform}-{machine}.tar.gz", f"pulumi-{VERSION}-checksums.txt"
    programs.download(work, base, archive, checksums, "pulumi", say)


def _build(work: Path, say: Say, why: str) -> None:
    programs.require_go("Pulumi", why)
    say(f"Building Pulumi {VERSION} from its Go modules, which takes about five minutes, once ({why}).")
    stamp = f"-X {_MODULE}/sdk/v3/go/common/version.Version=v{VERSION}"
    programs.build(work, "Pulumi", f"{_MODULE}/pkg/v3/cmd/pulumi", VERSION, say, link_flags=stamp)
    # Pulumi's own host for Python cannot be had through every Go module proxy.
    write_atomic(work / "bin" / LANGUAGE_HOST, _OUR_HOST, mode=0o755)
