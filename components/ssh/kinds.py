"""The kinds of resource that an `ssh` cluster has: its inventory, its machines, and its state volume's export."""

import os

from tpi.components.plugin.kind import NOT_KNOWN, Kind
from tpi.components.ssh.inventory import Inventory
from tpi.deploys import claim, nfs
from tpi.errors import TpiError, Unreachable
from tpi.formats import layout
from tpi.providers.discovery import Found
from tpi.providers.ssh.inventory import ABANDON, HostRecord, Owner, run
from tpi.remote import ssh
from tpi.spec.names import ADMIN_USER

__all__ = ["INVENTORY", "MACHINE", "STATE_EXPORT", "Inventory", "Machine", "StateExport"]

INVENTORY = "tpi:ssh:Inventory"
MACHINE = "tpi:ssh:Machine"
STATE_EXPORT = "tpi:ssh:StateExport"


class OnMachine(Owner):
    path: list[HostRecord]  # The login node, and then the machine itself if it is another.


class MachineInputs(OnMachine, total=False):
    first_admins: list[str]


class MachineState(MachineInputs, total=False):
    instance: str  # When tpi took it.


class ExportInputs(OnMachine, total=False):
    clients: list[str]


def _clean_up(state: OnMachine, script: str) -> None:
    """Run a script that undoes something, unless the user has given the machine up."""
    host = state["path"][-1]["address"]
    if {step["address"] for step in state["path"]} & set(os.environ.get(ABANDON, "").split(",")):
        return
    try:
        run(state, state["path"], script)
    except TpiError as error:
        raise TpiError(f"{error}\nTo go on, and leave what tpi added on that machine, set {ABANDON}={host}.") from None


class Machine(Kind[MachineInputs, MachineState]):
    """tpi's claim on a machine, and its admin's account there."""

    ignored = frozenset({"first_admins"})  # From then on, the deploys keep the list.

    def create(self, inputs: MachineInputs) -> tuple[str, MachineState]:
        return inputs["path"][-1]["name"], self._take(inputs, claimed=False)

    def adopt(self, inputs: MachineInputs, found: Found) -> tuple[str, MachineState]:
        """It admits the admins again, since their keys may have been lost with the state."""
        made, admins = self.create(inputs), f"/home/{ADMIN_USER}/.ssh/authorized_keys"
        script = f"[ ! -d {layout.AUTHORIZED_KEYS} ] || install -m 644 {admins} {layout.AUTHORIZED_KEYS / ADMIN_USER}"
        run(inputs, inputs["path"], script, claimed=False)
        return made

    def foresee(self, state: MachineState, inputs: MachineInputs) -> MachineState:
        return {**inputs, "instance": NOT_KNOWN}

    def update(self, state: MachineState, inputs: MachineInputs) -> MachineState:
        """If its host is an Output, the resource is named after its node, and may come to mean another machine."""
        old, new = state["path"][-1], inputs["path"][-1]
        if old == new:  # Only the way to it has changed, and it may be down.
            return {**inputs, "instance": state["instance"]}
        is_same = (old["address"], old["port"]) == (new["address"], new["port"])
        if not is_same:
            self.delete(state)
        return self._take(inputs, claimed=is_same)

    @staticmethod
    def _take(inputs: MachineInputs, *, claimed: bool) -> MachineState:
        take = claim.take(inputs["cluster"], inputs["uuid"], inputs["first_admins"])
        taken_at = run(inputs, inputs["path"], f"{take}\nstat -c %y {claim.CLAIM}", claimed=claimed)
        return {**inputs, "instance": taken_at.splitlines()[-1]}

    def exists(self, state: MachineState) -> bool:
        """Not if it has been installed afresh."""
        try:
            return state["uuid"] in run(state, state["path"], f"cat {claim.CLAIM} 2>/dev/null || true")
        except (Unreachable, ssh.Refused):  # A machine that is down must not be forgotten.
            return True

    def delete(self, state: MachineState) -> None:
        _clean_up(state, claim.give_back(state["uuid"], login=len(state["path"]) == 1))


class StateExport(Kind[ExportInputs, ExportInputs]):
    """The login node serves the state volume to the workers, and to nothing else."""

    def create(self, inputs: ExportInputs) -> tuple[str, ExportInputs]:
        self.update(inputs, inputs)
        return inputs["uuid"], inputs

    def update(self, state: ExportInputs, inputs: ExportInputs) -> None:
        run(inputs, inputs["path"], nfs.export(inputs["uuid"], str(layout.STATE), inputs["clients"], trust_root=True))

    def delete(self, state: ExportInputs) -> None:
        _clean_up(state, nfs.unexport(state["uuid"]))
