"""The resource that looks over every new machine, and refuses a wrong one before any is changed."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from tpi.components.plugin.kind import Kind, Values
from tpi.deploys import claim
from tpi.errors import TpiError
from tpi.formats.descriptor import Node
from tpi.formats.unknowns import UNKNOWN
from tpi.providers.ssh import survey
from tpi.providers.ssh.inventory import Record, check_renumbering, run, vouched_key
from tpi.remote import hosts
from tpi.spec.catalog import InstanceType

PARALLEL = 8  # Below the number of new connections that sshd allows at once by default.
ALONE = "127.0.0.1"


class Inventory(Kind):
    def check(self, old: Values, new: Values) -> None:
        check_renumbering(old.get("hosts", []), new["hosts"])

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
