"""The provider's side of an `ssh` cluster's machines and state volume."""

import contextlib
import os

from tpi.components.plugin.kind import Kind, Values
from tpi.deploys import claim, nfs
from tpi.errors import TpiError, Unreachable
from tpi.formats import layout
from tpi.formats.unknowns import UNKNOWN
from tpi.providers.discovery import Found
from tpi.providers.ssh.inventory import ABANDON, run
from tpi.remote import ssh
from tpi.spec.names import ADMIN_USER

INVENTORY = "tpi:ssh:Inventory"
MACHINE = "tpi:ssh:Machine"
STATE_EXPORT = "tpi:ssh:StateExport"


def _clean_up(state: Values, script: str) -> None:
    host = state["path"][-1]["address"]
    if {step["address"] for step in state["path"]} & set(os.environ.get(ABANDON, "").split(",")):
        return
    try:
        run(state, state["path"], script)
    except TpiError as error:
        raise TpiError(f"{error}\nTo go on, and leave what tpi added on that machine, set {ABANDON}={host}.") from None


class Machine(Kind):
    """`path` leads to it: the login node, and then the machine itself if it is another."""

    ignored = frozenset({"first_admins"})  # From then on, the deploys keep the list.

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["path"][-1]["name"], self.update({}, inputs)

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        """It admits the admins again, since their keys may have been lost with the state."""
        made, admins = self.create(inputs), f"/home/{ADMIN_USER}/.ssh/authorized_keys"
        script = f"[ ! -d {layout.AUTHORIZED_KEYS} ] || install -m 644 {admins} {layout.AUTHORIZED_KEYS / ADMIN_USER}"
        run(inputs, inputs["path"], script, claimed=False)
        return made

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {"instance": UNKNOWN}

    def update(self, state: Values, inputs: Values) -> Values:
        take = claim.take(inputs["cluster"], inputs["uuid"], inputs["first_admins"])
        taken_at = run(inputs, inputs["path"], f"{take}\nstat -c %y {claim.CLAIM}", claimed=bool(state))
        return {"instance": taken_at.splitlines()[-1]}

    def exists(self, state: Values) -> bool:
        """Not if it has been installed afresh."""
        with contextlib.suppress(Unreachable, ssh.Refused):
            return state["uuid"] in run(state, state["path"], f"cat {claim.CLAIM} 2>/dev/null || true")
        return True

    def delete(self, state: Values) -> None:
        _clean_up(state, claim.give_back(state["uuid"], login=len(state["path"]) == 1))


class StateExport(Kind):
    """The login node serves the state volume to the workers, and to nothing else."""

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["uuid"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        run(inputs, inputs["path"], nfs.export(inputs["uuid"], str(layout.STATE), inputs["clients"], trust_root=True))
        return {}

    def delete(self, state: Values) -> None:
        _clean_up(state, nfs.unexport(state["uuid"]))
