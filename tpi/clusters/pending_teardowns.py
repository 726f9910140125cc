"""The clusters whose teardown this person knows of. Every command looks here, so it must cost nothing if none is."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tpi import paths
from tpi.errors import TpiError
from tpi.files import write_if_changed

if TYPE_CHECKING:
    from tpi.formats.descriptor import Descriptor
    from tpi.workspace.folder import Workspace

_ordered_here: set[str] = set()  # The UUIDs of those whose teardown this process has ordered.


def _folder() -> Path:
    return paths.home() / "teardowns"


def watch(cluster: "Descriptor", workspace: "Workspace") -> None:
    if not cluster.is_connected:
        write_if_changed(_folder() / cluster.uuid, str(workspace.root))


def expect(cluster: "Descriptor", workspace: "Workspace") -> None:
    """This process is about to order its teardown."""
    _ordered_here.add(cluster.uuid)
    watch(cluster, workspace)


def unwatch(uuid: str) -> None:
    (_folder() / uuid).unlink(missing_ok=True)


def _watched() -> Iterator[tuple["Workspace", "Descriptor"]]:
    for uuid in sorted(name for name in (os.listdir(_folder()) if _folder().exists() else ()) if name[0] != "."):
        from tpi.clusters import known
        from tpi.workspace.folder import Workspace

        with contextlib.suppress(TpiError, OSError):  # Another command has just finished it.
            workspace = Workspace.around(Path((_folder() / uuid).read_text(encoding="utf-8")))
            if workspace and (cluster := known.by_uuid(uuid)):
                yield workspace, cluster
            else:
                unwatch(uuid)


def settle(say: Callable[[str], None], *, finish: bool = False, job: str | None = None, wait: bool = False) -> None:
    """Say what each teardown has left.

    An operator destroys it instead: all with `finish`, and else the one that `job` ordered, which is waited for.
    `wait` also waits for one that this process ordered.
    """
    for workspace, cluster in _watched():
        from tpi import providers
        from tpi.jobs import index
        from tpi.remote import keys

        with contextlib.suppress(TpiError, OSError):  # No credentials in this shell, say.
            is_operator = keys.is_admin(cluster)
            pushed = index.find(job) if job else None
            is_its_job = job and (pushed.uuid if pushed else index.seen.get(job)) == cluster.uuid
            if is_operator and (is_its_job or (wait and cluster.uuid in _ordered_here)):
                from tpi.lifecycle import teardown

                teardown.await_stop(cluster, job, say)
            if any(providers.machines_of(cluster).running().values()):
                continue
            from tpi.lifecycle import teardown

            if not (is_operator and (finish or job) and teardown.finish(workspace, cluster, say, job)):
                teardown.remind(workspace, cluster, say)
