"""What another image does to a cluster's Slurm. A refusal here has changed nothing."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from tpi import providers, text
from tpi.deploys import probes
from tpi.errors import Refused, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.resource_types import ClusterIdentity, ClusterInputs, Software
from tpi.providers.discovery import Found
from tpi.providers.machines import Machines
from tpi.remote import keys, ssh, ssh_hosts
from tpi.spec import slurm_keys, systems
from tpi.spec.systems import System

log = logging.getLogger(__name__)


def software(state: ClusterIdentity, inputs: ClusterInputs) -> Software:
    """What the nodes are to have. A stack that names no image keeps the default that its cluster has."""
    stored = providers.get(inputs["provider"]).stored_image
    image = stored(inputs["software"]["image"] or state.get("default_image", ""))
    # An earlier tpi kept the file's spelling, and a node is replaced for any other.
    if (has := state.get("installed", {}).get(inputs["login"])) and stored(has["image"]) == image:
        image = has["image"]
    return inputs["software"] | {"image": image}


def default_image(state: ClusterIdentity, inputs: ClusterInputs) -> str:
    """A system's own image stays if the key is removed, once a cluster was made with it or has come to the default.

    Any other edit of the key is undone by removing it, as it has to be when the new image fails.
    """
    provider, image = providers.get(inputs["provider"]), software(state, inputs)["image"]
    is_first = "installed" not in state and provider.default_image and provider.system_named(image)
    return image if is_first or image in ("", provider.default_image) else state.get("default_image", "")


def of_new(inputs: ClusterInputs) -> ClusterIdentity:
    """The outputs that say what a new cluster's nodes get."""
    provider = providers.get(inputs["provider"])
    state: ClusterIdentity = {"default_image": provider.default_image}
    chosen = software(state, inputs)
    if system := provider.system_named(chosen["image"]):
        slurm_keys.require_in(system, inputs.get("slurm", {}))
    return {"default_image": default_image(state, inputs), "installed": dict.fromkeys(inputs["nodes"], chosen)}


def of_adopted(inputs: ClusterInputs, found: Found) -> ClusterIdentity:
    """The same for a cluster that is up. If its file asks for another system, the next update judges that."""
    if not found.image:
        return of_new(inputs)
    provider = providers.get(inputs["provider"])
    state: ClusterIdentity = {"default_image": provider.stored_image(found.image)}
    has = software(state, inputs)
    if provider.system_named(has["image"]) not in (None, provider.system_named(found.image)):
        has["image"] = state["default_image"]
    return state | {"installed": dict.fromkeys(inputs["nodes"], has)}


def require_possible_by_names(state: ClusterIdentity, inputs: ClusterInputs) -> None:
    """The refusals for which the images' names are enough, so that a preview needs no SSH.

    They leave out a return to an earlier Slurm, which is possible until the later one has started.
    """
    provider = providers.get(state["provider"])
    old = provider.system_named(state["installed"][state["login"]]["image"])
    if not (new := provider.system_named(software(state, inputs)["image"])):
        return
    if old and old.protocol < new.protocol:
        systems.require_successor(state["cluster"], old, new)
    if old != new or inputs.get("slurm") != state.get("slurm"):
        slurm_keys.require_in(new, inputs.get("slurm", {}))


class Upgrade:
    """An edit, as it bears on Slurm's version. Without `may_fetch`, an image that is not at hand passes."""

    def __init__(self, state: ClusterIdentity, inputs: ClusterInputs, machines: Machines, *, may_fetch: bool) -> None:
        self._state, self._inputs, self._machines, self._may_fetch = state, inputs, machines, may_fetch
        self._provider, self._installed = providers.get(state["provider"]), state["installed"][state["login"]]
        self._saved_by: System | None = None
        self.software = software(state, inputs)
        self.changes_image = self.software["image"] != self._installed["image"]
        self.changes_slurm = self.changes_image  # Until both systems are known.
        self.finds_no_controller = False

    def ask_controller(self, cluster: Descriptor) -> None:
        """In shell, since an update that failed may have left the login node without tpi-node."""
        protocol = probes.saved_protocol()
        words = _run(cluster, cluster.login.name, f"systemctl is-active slurmctld || true\n{protocol}").split()
        self._saved_by = next((each for each in systems.TESTED if str(each.protocol) in words), None)
        self.finds_no_controller = "active" not in words

    def require_possible(self, *, login_is_off: bool = False) -> None:
        """Raise unless the new Slurm takes the stack's settings, reads the saved state, and serves every worker."""
        if not self.changes_image:
            require_possible_by_names(self._state, self._inputs)
            return
        if not (found := self._system_id(self.software)):
            return
        new = systems.require_tested(found, f"image: {self.software['image']}")
        slurm_keys.require_in(new, self._inputs.get("slurm", {}))
        # What the login node's image would have saved counts only if the node cannot be asked.
        old = self._saved_by if self._saved_by or self.finds_no_controller else self._system_of(self._installed)
        self.changes_slurm = old != new
        if old and old != new:
            systems.require_successor(self._state["cluster"], old, new)
            self._require_no_worker_lost(new)
            if login_is_off and self._provider.traits.ephemeral_nodes:  # It would be recorded, and not have run.
                raise Refused(
                    f"image: '{self._state['cluster']}' is stopped, and Slurm {new.slurm} has to run to take over "
                    f"from {old.slurm}. Run `tpi cluster start {self._state['cluster']}` with the image that it has, "
                    "and then change it."
                )

    def require_settings_suit(self, behind: Iterable[str]) -> None:
        """All nodes read one slurm.conf, and the jobs of one whose Slurm cannot read it fail."""
        newer = [key for key in self._inputs.get("slurm", {}) if slurm_keys.only_in(key)]
        has = {node: self._state["installed"].get(node, self._installed) for node in behind} if newer else {}
        for image, earlier in {each["image"]: each for each in has.values()}.items():
            system = self._system_of(earlier)
            if system and (lacked := slurm_keys.lacked_by(system, newer)):
                nodes = [node for node, each in has.items() if each["image"] == image]
                raise Refused(
                    f"slurm.{lacked[0]}: Slurm {system.slurm} lacks this, and stays on {text.some(nodes)} for now. "
                    f"Finish the upgrade without this key first: {_how_to_finish(self._state['cluster'])}"
                )

    def _system_id(self, image: Software) -> str | None:
        named = self._provider.system_named(image["image"])
        return named.id if named else self._machines.system_of(image, may_fetch=self._may_fetch)

    def _system_of(self, earlier: Software) -> System | None:
        try:
            return systems.by_id(self._system_id(earlier) or "")
        except TpiError as error:  # That it cannot be pulled may be the reason for the edit.
            log.warning("The system of %s is not known: %s", earlier["image"], error)
            return None

    def _require_no_worker_lost(self, new: System) -> None:
        state, cluster = self._state, self._state["cluster"]
        lagging = {node: state["installed"][node] for node in state["behind"] if node in self._inputs["nodes"]}
        lagging = {node: has for node, has in lagging.items() if has["image"] != self._installed["image"]}
        found = {image: self._system_of(has) for image, has in {e["image"]: e for e in lagging.values()}.items()}
        served = {image for image, system in found.items() if system and new.understands(system)}
        if lost := [node for node, has in lagging.items() if has["image"] not in served]:
            raise Refused(
                f"image: the last change has yet to reach {text.some(lost)}, which Slurm {new.slurm} could not serve. "
                f"Finish it first: {_how_to_finish(cluster)}"
            )


def _how_to_finish(cluster: str) -> str:
    return (
        f"`tpi cluster edit {cluster} --wait` waits for nodes that are busy, and "
        f"`tpi cluster start {cluster}` updates those that are stopped."
    )


def _run(cluster: Descriptor, node: str, script: str) -> str:
    return ssh_hosts.run(ssh.Route(cluster, keys.as_admin(cluster)), script, node)


def nodes_with_work(cluster: Descriptor, nodes: Iterable[str]) -> set[str]:
    """For when there is no controller to ask: those that run a job, have files to upload, or do not say."""

    def has_work(node: str) -> bool:
        try:
            return bool(_run(cluster, node, probes.unfinished_work()))
        except TpiError as error:
            log.warning("%s is taken to be busy: %s", node, error)
            return True

    names = list(nodes)
    with ThreadPoolExecutor(16) as pool:
        return {node for node, busy in zip(names, pool.map(has_work, names), strict=True) if busy}
