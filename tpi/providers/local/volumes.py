"""A shared volume on `local`: a folder of the hub."""

from collections.abc import Callable, Mapping

from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import ROOT_MODE
from tpi.providers.backings import Backing
from tpi.providers.local import hub
from tpi.remote.channel import Channel, Peer
from tpi.remote.session import Conversation
from tpi.tools.containers import Engine

LABEL = "tpi.storage"


class Volume(Backing):
    has_direct_access = True

    def new_site(self) -> Site:
        engine = Engine.default()
        return {"engine": engine.program, "hub": hub.choose(engine)}

    @property
    def hub(self) -> hub.Hub:
        return hub.Hub(self.site)

    def _keepers(self) -> list[str]:
        return self.hub.engine.labelled("container", f"{LABEL}={self.storage.uuid}")

    def ensure(self) -> None:
        self.hub.ensure()
        uuid = self.storage.uuid
        if not self._keepers():  # It never runs. While it exists, the engine's `volume prune` spares the hub.
            flags = [f"--name=tpi-{uuid[:8]}-{self.storage.id}", f"--label={LABEL}={uuid}"]
            self.hub.engine.call(*self.hub.container("create", *flags), "true")
        self.hub.run(f"[ -d {uuid} ] || install -d -g {layout.USERS_GID} -m {ROOT_MODE} {uuid}")

    def exists(self) -> bool:
        return self.hub.exists() and bool(self.hub.run(f"[ ! -d {self.storage.uuid} ] || echo there"))

    def _remove(self, script: str) -> None:
        if self.hub.exists():
            self.hub.run(script)
        self.hub.engine.remove(*self._keepers())

    def delete(self) -> None:
        self._remove(f"rm -rf {self.storage.uuid}")

    def sweep(self) -> None:
        self._remove(f"rmdir {self.storage.uuid} 2>/dev/null || true")
        self.hub.remove_if_unused()

    def attach(self, uuid: str, site: Site) -> None:
        if any(site[key] != self.site[key] for key in ("engine", "hub")):
            raise TpiError(
                f"storage: '{self.storage.id}' was made with another workspace or container engine than this "
                "cluster, whose nodes therefore cannot see it."
            )
        if not self.exists():
            raise TpiError(f"storage: the data of '{self.storage.id}' is gone from {self.site['engine']}'s volumes.")

    def start_beside(self, command: Callable[[str], list[str]], request: Mapping[str, object]) -> Conversation:
        storage, program = self.storage, self.hub.engine.program
        if not self.hub.exists():
            raise TpiError(f"The data of '{storage.id}' is not in this machine's {program}.")
        # Without a log, which would be a second copy of all that passes through.
        container = self.hub.container("run", "--rm", "--interactive", "--log-driver=none")
        peer = Peer(program, lambda _, stderr: TpiError(f"Cannot open '{storage.id}': {stderr.strip()[-300:]}"))
        return Conversation(Channel([program, *container, *command(f"{hub.INSIDE}/{storage.uuid}")], peer), request)
