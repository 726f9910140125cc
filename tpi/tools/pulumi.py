"""Finding the Pulumi engine, and the one plugin that tpi may have built.

Every command that reads the state imports this. What installs them is apart, since downloading takes slow imports.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tpi import paths
from tpi.errors import TpiError

VERSION = "3.277.0"
OLDEST = (3, 230, 0)
LANGUAGE_HOST = "pulumi-language-python"

KUBERNETES_PLUGIN = "pulumi-resource-kubernetes"
KUBERNETES_REVISION = "4.0.0-20260115033456-f47bc2d6f199"  # Of its Go module, which has no tags of its own.


def own_engine() -> Path:
    """Where the engine is, if tpi has installed it."""
    return paths.cache() / f"pulumi-{VERSION}" / "pulumi"


def built_kubernetes_plugin() -> Path:
    """Where that plugin is, if tpi has built it."""
    return paths.cache() / f"pulumi-kubernetes-{KUBERNETES_REVISION.rpartition('-')[2]}" / KUBERNETES_PLUGIN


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
    if engine and (engine == own_engine() or _is_usable(engine)):
        return engine
    return own_engine() if own_engine().exists() else None


def require() -> Path:
    if engine := find():
        return engine
    raise TpiError(f"Pulumi {'.'.join(map(str, OLDEST))} or later is not installed. Run `tpi setup`.")
