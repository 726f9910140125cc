"""The Pulumi engine: from PATH, else Pulumi's release, else built from its Go modules."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tpi import paths
from tpi.errors import TpiError
from tpi.files import write_atomic
from tpi.text import Say
from tpi.tools import programs

VERSION = "3.277.0"
OLDEST = (3, 230, 0)
RELEASES = "https://github.com/pulumi/pulumi/releases/download"

LANGUAGE_HOST = "pulumi-language-python"
_MODULE = "github.com/pulumi/pulumi"
_OUR_HOST = '#!/bin/sh\nexec "${PULUMI_PYTHON_CMD:-python3}" -P -m tpi.tools.language_host "$@"\n'


def _cached() -> Path:
    return paths.cache() / f"pulumi-{VERSION}" / "pulumi"


def on_path() -> Path | None:
    found = shutil.which("pulumi")
    return Path(found) if found else None


def _is_usable(engine: Path) -> bool:
    if not (engine.resolve().with_name(LANGUAGE_HOST).exists() or shutil.which(LANGUAGE_HOST)):
        return False
    variables = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    reply = subprocess.run([engine, "version"], capture_output=True, text=True, env=variables).stdout
    version = re.match(r"v?(\d+)\.(\d+)\.(\d+)", reply)
    return version is not None and tuple(map(int, version.groups())) >= OLDEST


def find() -> Path | None:
    """The engine on PATH if it is new enough, and else tpi's own, if that is installed."""
    engine = on_path()
    if engine and (engine == _cached() or _is_usable(engine)):
        return engine
    return _cached() if _cached().exists() else None


def require() -> Path:
    if engine := find():
        return engine
    raise TpiError(f"Pulumi {'.'.join(map(str, OLDEST))} or later is not installed. Run `tpi setup`.")


def ensure(say: Say) -> Path:
    """Install the engine if there is none. Gives its path."""
    if engine := find():
        return engine
    programs.install(_cached().parent, lambda work: _download(work, say), lambda work, why: _build(work, say, why))
    return _cached()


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
