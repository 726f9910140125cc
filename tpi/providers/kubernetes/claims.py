"""Claims at run time.

pulumi-kubernetes makes them, and is told to leave them when it is done with them. Only tpi's guarded resources
delete one, so that neither `--replace` nor `--target` can.
"""

import logging
import re

from tpi import text
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import StateVolume, StorageInputs
from tpi.formats.storage_descriptor import place_of
from tpi.providers.backings import Backing
from tpi.providers.kubernetes import access, naming, pod_errors, waiting
from tpi.providers.kubernetes.pod_errors import Problem
from tpi.remote.kubectl import Kubectl, Object

log = logging.getLogger(__name__)

KIND = "persistentvolumeclaim"
_PATIENCE = 30
_GONE_WITHIN = 300


def spec(storage_class: str | None, size_gb: int) -> Object:
    chosen = {"storageClassName": storage_class} if storage_class else {}
    return {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": f"{size_gb}Gi"}}, **chosen}


def _is_bound(claim: Object | None) -> bool:
    return bool(claim and claim["spec"].get("volumeName"))


def may_hold_data(site: Site, name: str) -> bool:
    try:
        return _is_bound(Kubectl(site).find(KIND, name))
    except TpiError as error:
        log.debug("Taking %s to hold data: %s", name, error)
        return True


def is_larger(site: Site, name: str, size_gb: int) -> bool:
    """An update that failed may have recorded a size that the claim never got."""
    try:
        claim = Kubectl(site).find(KIND, name)
    except TpiError as error:
        log.debug("Taking %s to have its recorded size: %s", name, error)
        return True
    size = re.fullmatch(r"(\d+)([GT])i", claim["spec"]["resources"]["requests"]["storage"] if claim else "0Gi")
    return not size or int(size[1]) * {"G": 1, "T": 1024}[size[2]] > size_gb


def require_state_of(cluster: Descriptor) -> None:
    """Kubeconfigs reuse names such as `default`. Elsewhere, a cluster would pass for stopped, and be forgotten."""
    if not Kubectl(cluster.site).items(KIND, f"--selector={naming.UUID}={cluster.uuid}"):
        raise TpiError(
            f"{place_of(cluster.site)} has nothing of '{cluster.id}'. Either it was deleted by hand, or that context "
            "in your kubeconfig is another Kubernetes than the one it was made in."
        )


def prepare(site: Site, name: str, old: StateVolume, new: StateVolume) -> None:
    """Before an edit of `storage_class` or `size_gb` is recorded, since a larger size can never be taken back."""
    kubectl, same_class = Kubectl(site), old["storage_class"] == new["storage_class"]
    if (same_class and old["size_gb"] == new["size_gb"]) or not (claim := kubectl.find(KIND, name)):
        return
    if not same_class:
        if _is_bound(claim):
            raise TpiError(f"kubernetes.storage_class: {name} is bound, so it keeps its class.")
        kubectl("delete", KIND, name, "--timeout=60s")
        return
    try:
        kubectl.patch(KIND, name, {"spec": {"resources": spec(None, new["size_gb"])["resources"]}}, "--dry-run=server")
    except TpiError as error:
        raise TpiError(
            f"{name} cannot grow to {new['size_gb']} GB. {error} Its class needs `allowVolumeExpansion: true`."
        ) from None


def remove(kubectl: Kubectl, uuid: str) -> None:
    own = f"--selector={naming.UUID}={uuid}"

    def pending(_: waiting.Hints) -> dict[str, Problem | None]:
        return {f"{item['metadata']['name']} has not gone": None for item in kubectl.items(f"pods,{KIND}", own)}

    kubectl("delete", KIND, own, "--wait=false")
    waiting.until(kubectl, pending, 0, _GONE_WITHIN)


def _settings(volume: StorageInputs) -> StateVolume:
    return {"storage_class": volume["location"].get("storage_class", ""), "size_gb": volume.get("size_gb") or 0}


class Claim(Backing):
    fixed_keys = ("kubernetes", ("context", "namespace", "claim"))

    def check_edit(self, location: Site, old_gb: int | None, new_gb: int | None, remedy: str) -> None:
        """A claim that never bound may get another class."""
        old = self.site
        if old.get("existing") != location.get("existing"):
            raise TpiError(f"kubernetes.claim: adding or removing it {remedy}")
        if old.get("storage_class") != location.get("storage_class") and may_hold_data(old, old["claim"]):
            raise TpiError(
                f"kubernetes.storage_class: changing it from {old.get('storage_class', 'the default')} {remedy}"
            )

    @property
    def _kubectl(self) -> Kubectl:
        return Kubectl(self.site)

    def _find(self) -> Object | None:
        found = self._kubectl.find(KIND, self.site["claim"])
        ours = found and (self.storage.is_borrowed or naming.label(found, naming.UUID) == self.storage.uuid)
        return found if ours else None

    def new_site(self) -> Site:
        name, borrowed = self.site["claim"], self.storage.is_borrowed
        access.require(self._kubectl, access.FOR_EXISTING_CLAIMS if borrowed else access.FOR_CLAIMS)
        claim = self._kubectl.find(KIND, name)
        if claim and not borrowed:
            raise TpiError(
                f"The claim {name} exists. `kubernetes.claim: {name}` uses it, and tpi then never deletes it."
            )
        if borrowed and not claim:
            raise TpiError(f"kubernetes.claim: namespace '{self.site['namespace']}' has no claim {name}.")
        if claim and not {"ReadWriteMany", "ReadOnlyMany"} & set(modes := claim["spec"]["accessModes"]):
            raise TpiError(f"kubernetes.claim: {name} is {', '.join(modes)}. Several nodes need ReadWriteMany.")
        return {}

    def prepare(self, old: StorageInputs, new: StorageInputs) -> None:
        if not self.storage.is_borrowed:
            prepare(self.site, self.site["claim"], _settings(old), _settings(new))

    def ensure(self) -> None:
        def pending(hints: waiting.Hints) -> dict[str, Problem | None]:
            if not (claim := self._find()):
                raise TpiError(f"The claim {self.site['claim']} no longer exists.")
            if _is_bound(claim) or pod_errors.waits_for_a_pod(claim, hints.events):
                return {}
            return {f"Storage '{self.storage.id}' cannot be made": pod_errors.claim_problem(claim, hints.events)}

        waiting.until(self._kubectl, pending, _PATIENCE)

    def exists(self) -> bool:
        return bool(self._find())

    def require_unused(self) -> None:
        """Kubernetes would accept the delete, and carry it out whenever the last of these ends."""
        users = [
            pod["metadata"]["name"]
            for pod in self._kubectl.items("pods")
            for volume in pod["spec"].get("volumes", ())
            if volume.get("persistentVolumeClaim", {}).get("claimName") == self.site["claim"]
        ]
        if users:
            raise TpiError(
                f"Storage '{self.storage.id}' is still mounted by the pods {text.some(users)}. "
                "A busy node lets go of it after its jobs, with `tpi cluster edit CLUSTER --wait`."
            )

    def delete(self) -> None:
        if not self.storage.is_borrowed and self.exists():
            self.require_unused()
            remove(self._kubectl, self.storage.uuid)

    def sweep(self) -> None:
        self.delete()

    def attach(self, uuid: str, site: Site) -> None:
        if not self.exists():
            raise TpiError(f"storage: the claim {self.site['claim']} of '{self.storage.id}' no longer exists.")
