"""A team's own pyinfra files."""

import runpy
import traceback
from pathlib import Path

from pyinfra import host, state
from pyinfra.api import deploy

from tpi.deploys.settings import NodeSettings
from tpi.errors import TpiError


@deploy("The stack's own deploys")
def configure(settings: NodeSettings) -> None:
    host.data.tpi = {
        "cluster": settings.cluster.id,
        "node": settings.node.name,
        "worker": settings.node.worker,
        "login": settings.is_login,
    }
    for name in settings.options.deploys:
        path = str(Path(settings.options.root, name))
        state.cwd = settings.options.root
        try:
            runpy.run_path(path)
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
            place = f"{name}:{lines[-1]}" if lines else name
            raise TpiError(f"{place}: {type(error).__name__}: {error}") from None
