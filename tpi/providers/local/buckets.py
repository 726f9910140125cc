"""A bucket on `local`: an S3 server in a container, with a network and a volume of its own."""

import contextlib
import copy
import http.client
import json
import time
from collections.abc import Iterator, Sequence

from tpi import paths, text
from tpi.deploys.mount_units import server_alias
from tpi.errors import TpiError
from tpi.files import locked
from tpi.formats.buckets import BucketKeys
from tpi.formats.providers import Site
from tpi.node.storage import bucket_settings
from tpi.providers import node_image
from tpi.providers.backings import Backing, as_bucket_keys
from tpi.providers.local import boot, gateway
from tpi.providers.local.bucket_accounts import Accounts, new_key
from tpi.providers.local.machines import UUID_LABEL, LocalMachines, free_port
from tpi.providers.local.volumes import LABEL
from tpi.remote import s3
from tpi.tools.containers import Engine

READY_WITHIN = 30


def bucket_name(storage: str) -> str:
    return storage if len(storage) >= 3 else f"{storage}-bucket"  # S3's shortest.


class Server(Backing):
    def new_site(self) -> Site:
        bucket = bucket_name(self.storage.id)
        where: Site = {
            "engine": Engine.default().program,
            "s3_port": free_port(),
            "bucket": bucket,
            "region": "us-east-1",
        }
        return where | {"accounts": True}  # From the start, so users have never shared a key.

    @property
    def _engine(self) -> Engine:
        return Engine(self.site["engine"])

    @property
    def _name(self) -> str:
        return f"tpi-{self.storage.uuid[:8]}-{self.storage.id}"

    @property
    def _label(self) -> str:
        return f"{LABEL}={self.storage.uuid}"

    @property
    def _gateway(self) -> gateway.Gateway:
        return gateway.Gateway(self._engine, self._name, self.site["bucket"])

    def ensure(self) -> None:
        engine, name = self._engine, self._name
        with locked(paths.state("locks") / self.storage.uuid):
            if (running := engine.powered(self._label).get(name)) is None:
                self._create()
            if not running:
                self._gateway.start()
        deadline = time.monotonic() + READY_WITHIN
        while not self._answers():
            if time.monotonic() > deadline:
                raise TpiError(f"The server of '{self.storage.id}' did not start. See `{engine.program} logs {name}`.")
            time.sleep(0.05)

    def _create(self) -> None:
        engine, name = self._engine, self._name
        for kind, flags in (("volume", []), ("network", boot.network_flags(engine))):
            if not engine.labelled(kind, self._label):
                engine.call(kind, "create", f"--label={self._label}", *flags, name)
        engine.create(
            f"--name={name}",
            f"--label={self._label}",
            f"--network={name}",
            f"--volume={name}:/data",
            f"--publish=127.0.0.1:{self.site['s3_port']}:{gateway.HOSTS_PORT}",
            node_image.ensure(engine),
            *["sh", "-ec", gateway.ENTRY, self.site["bucket"]],
        )

    def _answers(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.site["s3_port"], timeout=2)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", "/_health")
            return connection.getresponse().status == 200
        return False

    def exists(self) -> bool:
        return bool(self._engine.labelled("volume", self._label))

    def _wake(self) -> None:
        """The server does not start by itself after the host has restarted."""
        if not self.exists():
            raise TpiError(f"The data of '{self.storage.id}' is gone from {self.site['engine']}'s volumes.")
        self.ensure()

    @contextlib.contextmanager
    def _accounts(self) -> Iterator[Accounts]:
        """What is changed in them holds from the server's next request."""
        self._wake()
        with locked(paths.state("locks") / f"{self.storage.uuid}-accounts"):
            accounts = self._gateway.read()
            before = copy.deepcopy(accounts)
            if self.site.get("accounts") and not accounts.owner:
                accounts.owner = new_key()
            yield accounts
            if accounts != before:
                self._gateway.write(accounts)

    def keys(self) -> BucketKeys:
        with self._accounts() as accounts:
            return as_bucket_keys(accounts.owner or self._gateway.root_key())

    def admit(self, cluster: str, users: Sequence[str]) -> None:
        with self._accounts() as accounts:
            accounts.admit(cluster, [] if self.storage.read_only else users)

    def keys_for(self, cluster: str) -> BucketKeys | None:
        with self._accounts() as accounts:
            return accounts.of_cluster(cluster) if cluster in accounts.clusters else None

    def require_new_keys(self) -> None:
        self._wake()

    def new_keys_for(self, cluster: str) -> BucketKeys:
        with self._accounts() as accounts:
            if cluster not in accounts.clusters:
                raise TpiError("An earlier tpi configured it. Update it with `tpi apply`.")
            accounts.add_new_keys(cluster)
            return accounts.of_cluster(cluster)

    def end_old_keys(self, clusters: Sequence[str]) -> str:
        with self._accounts() as accounts:
            for cluster in clusters:
                accounts.drop_old_keys(cluster)
            if accounts.owner:
                accounts.owner = new_key()
        if users := self.end_shared_key(someone_left=True):
            raise TpiError(
                f"The key that all shared under an earlier tpi still works, since {text.some(users)} may be using it. "
                "Update each cluster, and let each node fall idle once."
            )
        return f"its old keys no longer work. `tpi storage credentials {self.storage.id}` prints your new one."

    def end_shared_key(self, *, someone_left: bool) -> list[str]:
        if self.site.get("accounts"):
            return []
        with self._accounts() as accounts:
            accounts.shared_with_a_leaver |= someone_left
            if accounts.owner or not accounts.shared_with_a_leaver:
                return []
            if not (users := self._using_the_shared_key(accounts)):
                with locked(paths.state("locks") / self.storage.uuid):
                    self._gateway.change_root_key()
                self.ensure()
                accounts.owner = new_key()
            return users

    def _using_the_shared_key(self, accounts: Accounts) -> list[str]:
        """The containers of clusters that have no other, and of nodes whose mount is from that time."""
        updated = {name for uuid in accounts.clusters for name in LocalMachines(uuid, self.site).existing("network")}
        nodes = self._engine.powered(UUID_LABEL)

        def has_such_a_mount(node: str) -> bool:
            mark = bucket_settings.KEYED_MOUNTS / self.storage.uuid
            return nodes[node] and bool(self._engine.call("exec", node, "sh", "-c", f"[ ! -e {mark} ] || echo yes"))

        return [
            node
            for network in sorted(set(self._networks()) - {self._name})
            for node in self._engine.using("network", network)
            if node in nodes and (network not in updated or has_such_a_mount(node))
        ]

    def connection(self) -> s3.Connection:
        endpoint = f"http://127.0.0.1:{self.site['s3_port']}"
        return s3.Connection(self.bucket_settings(self.keys(), endpoint))

    def delete(self) -> None:
        self._engine.remove(*self._engine.labelled("container", self._label))
        for kind in ("network", "volume"):
            for name in self._engine.labelled(kind, self._label):
                self._engine.call(kind, "rm", name)

    def sweep(self) -> None:
        self.delete()

    def _networks(self) -> list[str]:
        listed = self._engine.call("container", "inspect", "--format={{json .NetworkSettings.Networks}}", self._name)
        return list(json.loads(listed) or ())

    def attach(self, uuid: str, site: Site) -> None:
        if site["engine"] != self.site["engine"]:
            raise TpiError(f"storage: '{self.storage.id}' is in {self.site['engine']}, and this cluster is not.")
        self._wake()
        for network in set(LocalMachines(uuid, site).existing("network")) - set(self._networks()):
            self._engine.call("network", "connect", f"--alias={server_alias(self.storage)}", network, self._name)

    def detach(self, uuid: str, site: Site) -> None:
        if self._engine.labelled("container", self._label):
            with self._accounts() as accounts:
                accounts.clusters.pop(uuid, None)
            for network in set(LocalMachines(uuid, site).existing("network")) & set(self._networks()):
                self._engine.call("network", "disconnect", "--force", network, self._name)
            self.end_shared_key(someone_left=False)
