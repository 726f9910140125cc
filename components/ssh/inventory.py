"""The resource that looks over every new machine, and refuses a wrong one before any is changed."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tpi.components.plugin.kind import UNKNOWN, Kind, Values
from tpi.deploys import claim
from tpi.errors import TpiError
from tpi.formats.descriptor import Node
from tpi.providers.ssh import survey
from tpi.remote import hosts, keys, ssh
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec
from tpi.spec.names import ADMIN_USER

PARALLEL = 8  # Below the number of new connections that sshd allows at once by default.
ALONE = "127.0.0.1"

Record = dict[str, Any]  # A node's `name`, `address`, `port`, `user` and `host_key`, and what was found there.


def run(owner: Values, path: list[Record], script: str, *, claimed: bool = True) -> str:
    """As the cluster's admin on a machine that is its own already, and else as the stack file's user."""
    nodes = [Node(*(step[key] for key in ("name", "address", "port", "host_key"))) for step in path]
    users = [[ADMIN_USER, step["user"]] for step in path]
    if not claimed:
        users[-1].reverse()
    return hosts.run_as_any(owner["cluster"], owner["uuid"], nodes, users, script)


def vouched_key(host: str, port: int, given: str | None, through: ssh.Route | None = None) -> str:
    """A host's key from the stack file or known_hosts. tpi never trusts the first thing that answers."""
    if found := [given] if given else hosts.known_keys(host, port):
        return keys.bare(found[0])
    if not (offered := hosts.offered_keys(host, port, through)):
        raise TpiError(f"Cannot reach {host} on port {port}{' from the login node' if through else ''}.")
    raise TpiError(
        f"The host key of {host} is in neither the stack file nor your known_hosts. It offers "
        f"{keys.fingerprint(offered[0])}. If that is right, list the host as:\n"
        f'  {{host: "{host}", port: {port}, host_key: "{offered[0]}"}}'
    )


class Inventory(Kind):
    @staticmethod
    def hosts(cluster: str, spec: ClusterSpec) -> list[Record]:
        assert spec.ssh
        workers = spec.workers(cluster)
        return [
            {
                "name": name,
                "address": host.host,
                "port": host.port,
                "user": host.user or spec.ssh.user,
                "worker": name in workers,
            }
            | ({"host_key": host.host_key} if host.host_key else {})
            for name, host in spec.hosts(cluster).items()
        ]

    def check(self, old: Values, new: Values) -> None:
        before = {(host["address"], host["port"]): host["name"] for host in old.get("hosts", [])}
        for host in new["hosts"]:
            if (was := before.get((host["address"], host["port"]), host["name"])) != host["name"]:
                raise TpiError(
                    f"ssh.hosts: {host['address']} is node {was}, and would become {host['name']}. "
                    f"List it as {{host: {host['address']}, index: {was.rpartition('-')[2]}}}."
                )

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["uuid"], self.update({}, inputs)

    def _known(self, state: Values, inputs: Values) -> dict[str, Record]:
        """The records that still hold. A machine that is down must not keep the others from being updated."""
        if state.get("instance_type") != inputs["instance_type"]:
            return {}
        return {host["name"]: state["machines"][host["name"]] for host in inputs["hosts"] if host in state["hosts"]}

    def foresee(self, state: Values, inputs: Values) -> Values:
        known = self._known(state, inputs)
        return {"machines": known if len(known) == len(inputs["hosts"]) else UNKNOWN}

    def update(self, state: Values, inputs: Values) -> Values:
        known, (first, *others) = self._known(state, inputs), inputs["hosts"]

        def look(host: Record, login: Record | None) -> Record:
            before = state.get("machines", {}).get(host["name"], {})
            ours = (before.get("address"), before.get("port")) == (host["address"], host["port"])
            if ours and not host.get("host_key"):
                host = host | {"host_key": before["host_key"]}
            return known.get(host["name"]) or _look_over(inputs, host, login, ours)

        login = look(first, None)
        with ThreadPoolExecutor(PARALLEL) as pool:
            looks = [pool.submit(look, host, login) for host in others]
        if errors := [str(error) for each in looks if (error := each.exception())]:
            raise TpiError("\n".join(errors))
        workers = [each.result() for each in looks]
        for worker in workers:
            if worker["system"] != login["system"]:
                raise TpiError(
                    f"{worker['address']} runs {worker['system']}, and {login['address']} {login['system']}. "
                    "A cluster's machines need the same release, for the same Slurm and Python."
                )
        address = state.get("machines", {}).get(login["name"], {}).get("ip", ALONE)
        login = login | {"ip": workers[0]["login_ip"] if workers and address == ALONE else address}
        return {"machines": {machine["name"]: machine for machine in (login, *workers)}}

    def delete(self, state: Values) -> None:
        """Give back any machine that an interrupted create took. The others no longer let their admin in."""
        login, *workers = (state["machines"][host["name"]] for host in state["hosts"])

        def sweep(path: list[Record]) -> None:
            with contextlib.suppress(TpiError):
                run(state, path, claim.give_back(state["uuid"], login=len(path) == 1), claimed=False)

        with ThreadPoolExecutor(PARALLEL) as pool:
            list(pool.map(sweep, ([login, worker] for worker in workers)))
        sweep([login])


def _look_over(inputs: Values, host: Record, login: Record | None, claimed: bool) -> Record:
    through = None
    if login and not host.get("host_key"):
        door = Node(*(login[key] for key in ("name", "address", "port", "host_key")))
        through = hosts.route(inputs["cluster"], inputs["uuid"], [door], login["user"])
    host = host | {"host_key": vouched_key(host["address"], host["port"], host.get("host_key"), through)}
    output = run(inputs, [*filter(None, [login]), host], survey.script(inputs["uids"]), claimed=claimed)
    found = survey.Survey.parse(host["address"], output)
    found.require_usable(inputs["uuid"], inputs["uids"])
    return (
        host | found.machine() | (found.worker(InstanceType.parse(inputs["instance_type"])) if host["worker"] else {})
    )
