"""The run-time side of a `kubernetes` cluster: its StatefulSets and their pods, found by their labels."""

import contextlib
import json
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import Software
from tpi.node.providers.kubernetes.scaling import STOP_REASON_KEY, state_map
from tpi.providers.kubernetes import claims, naming, pod_errors, pods, waiting
from tpi.providers.kubernetes.pod_errors import Problem
from tpi.providers.machines import Census, Machines
from tpi.remote.kubectl import Kubectl, Object, pod_of

_KINDS = "services,poddisruptionbudgets,networkpolicies,rolebindings,roles,serviceaccounts,configmaps"


class NodeObjects(NamedTuple):
    """A node's StatefulSet, and its pod."""

    set: Object
    pod: Object | None

    @property
    def is_wanted(self) -> bool:
        return bool(self.set["spec"]["replicas"])

    @property
    def is_on(self) -> bool:
        return self.is_wanted and self.pod is not None and pod_errors.is_running(self.pod)

    @property
    def is_outdated(self) -> bool:
        wanted = naming.annotation(self.set["spec"]["template"], naming.SETTINGS)
        return self.pod is not None and naming.annotation(self.pod, naming.SETTINGS) != wanted


def _nodes(items: list[Object], uuid: str) -> dict[str, NodeObjects]:
    ours = [item for item in items if naming.label(item, naming.UUID) == uuid]
    found = {pod["metadata"]["name"]: pod for pod in waiting.of_kind(ours, "Pod")}
    sets = {each["metadata"]["name"]: each for each in waiting.of_kind(ours, "StatefulSet")}
    return {name: NodeObjects(each, found.get(pod_of(name))) for name, each in sets.items()}


def powered(items: list[Object], uuid: str) -> dict[str, bool]:
    """A pod that has yet to run is not on, so that an edit can mend it and a start says what is wrong."""
    return {name: node.is_on for name, node in _nodes(items, uuid).items()}


class KubernetesCensus(Census):
    """One question for each namespace."""

    def __init__(self) -> None:
        super().__init__(KubernetesMachines)
        self._objects: dict[tuple[str, str], list[Object]] = {}

    def running(self, uuid: str, site: Site, nodes: Sequence[str]) -> dict[str, bool]:
        if (place := (site["context"], site["namespace"])) not in self._objects:
            self._objects[place] = Kubectl(site).items("statefulsets,pods", f"--selector={naming.UUID}")
        return powered(self._objects[place], uuid)


class KubernetesMachines(Machines):
    def __init__(self, uuid: str, site: Site) -> None:
        self.kubectl, self._uuid, self._site = Kubectl(site), uuid, site
        self._own = f"--selector={naming.UUID}={uuid}"
        self._systems: dict[str, str] = {}  # Of the images that have been tried.

    def nodes(self) -> dict[str, NodeObjects]:
        return _nodes(waiting.look(self.kubectl, "statefulsets,pods", self._own), self._uuid)

    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        return {name: node.is_on for name, node in self.nodes().items()}

    def _tell_next_pod(self, node: NodeObjects, what: str) -> None:
        key, name = f"{what}.{node.set['metadata']['name']}", state_map(str(naming.label(node.set, naming.CLUSTER)))
        self.kubectl.patch("configmap", name, {"data": {key: secrets.token_hex(6)}})

    def hold(self, node: str) -> None:
        """One that is running needs none: its login node is stopped, and is held."""
        if not (seen := self.nodes()[node]).is_on:
            self._tell_next_pod(seen, "hold")

    def prepare(self, software: Software) -> None:
        nodes, image = self.nodes().values(), software["image"]
        if not any(pod_errors.image_of(node.set["spec"]["template"]) == image for node in nodes):
            self.system_of(software, may_fetch=True)

    def system_of(self, software: Software, *, may_fetch: bool) -> str | None:
        if may_fetch and software["image"] not in self._systems:
            self._try_image(software)
        return self._systems.get(software["image"]) or None

    def _try_image(self, software: Software) -> None:
        image = software["image"]
        name, table = f"tpi.probe.{secrets.token_hex(4)}", pods.table_of(self._site, software)

        def pending(hints: waiting.Hints) -> dict[str, Problem | None]:
            pod = self.kubectl.find("pod", name)
            if pod and pod_errors.has_succeeded(pod):
                self._systems[image] = pod_errors.last_words(pod)
                return {}
            return {"image: a trial pod failed": pod_errors.pod_problem(pod, [], hints.events) if pod else None}

        self.kubectl("create", "--filename=-", stdin=json.dumps(pods.probe(name, self._uuid, table, image)))
        try:
            waiting.until(self.kubectl, pending, self._patience())
        finally:
            self.kubectl("delete", "pod", name, "--ignore-not-found", "--wait=false")

    def _patience(self) -> int:
        return max(
            (int(naming.annotation(node.set, naming.PATIENCE) or 0) for node in self.nodes().values()), default=30
        )

    def require_right_place(self, cluster: Descriptor) -> None:
        claims.require_state_of(cluster)

    def scale(self, nodes: Sequence[str], replicas: int) -> None:
        change = {"spec": {"replicas": replicas}}
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda node: self.kubectl.patch("statefulset", node, change, "--subresource=scale"), nodes))

    def stop(self, nodes: Sequence[str]) -> None:
        def pending(hints: waiting.Hints) -> dict[str, Problem | None]:
            left = {name: node.pod for name, node in self.nodes().items() if name in nodes and node.pod}
            return {
                f"{n} has not stopped": pod_errors.ending_problem(self.kubectl, pod, hints.events)
                for n, pod in left.items()
            }

        self.scale(nodes, 0)
        waiting.until(self.kubectl, pending, self._patience())

    def start(self, nodes: Sequence[str]) -> None:
        """A pod that cannot start is taken back, or it would hold GPUs later that nobody knows of."""
        self.scale([name for name, node in self.nodes().items() if name in nodes and not node.is_wanted], 1)
        try:
            self.await_pods(nodes)
        except TpiError:
            self.scale([name for name, node in self.nodes().items() if name in nodes and not node.is_on], 0)
            raise

    def await_pods(self, nodes: Sequence[str]) -> None:
        """Until each has booted with its StatefulSet's settings, unless it is stopped."""

        def pending(hints: waiting.Hints) -> dict[str, Problem | None]:
            seen, late = self.nodes(), dict[str, Problem | None]()
            for name in nodes:
                if not (node := seen.get(name)):
                    raise TpiError(f"Node {name} no longer exists. `pulumi up --refresh` makes it again.")
                subject, pod = f"{name} cannot start", node.pod
                if not node.is_wanted:
                    continue
                if not pod:
                    late[subject] = pod_errors.set_problem(self.kubectl, node.set, hints.events)
                elif "deletionTimestamp" in pod["metadata"]:
                    late[f"{name}'s last pod has not ended"] = pod_errors.ending_problem(
                        self.kubectl, pod, hints.events
                    )
                elif node.is_outdated:
                    self._end(pod)
                    late[subject] = None
                elif not pod_errors.is_ready(pod):
                    late[subject] = pod_errors.pod_problem(pod, hints.claims, hints.events)
            return late

        waiting.until(self.kubectl, pending, self._patience())

    def _end(self, pod: Object) -> None:
        """This very pod, and not one that has taken its name since."""
        path = f"/api/v1/namespaces/{self.kubectl.namespace}/pods/{pod['metadata']['name']}"
        options = json.dumps({"preconditions": {"uid": pod["metadata"]["uid"]}})
        try:
            self.kubectl("delete", f"--raw={path}", "--filename=-", stdin=options)
        except TpiError as error:
            if "not found" not in str(error) and "Precondition failed" not in str(error):
                raise

    def host_key(self, node: str) -> str:
        return self.kubectl(*self.kubectl.inside(node, "cat", "/etc/ssh/ssh_host_ed25519_key.pub")).strip()

    def stop_reason(self, login: str) -> str:
        maps = self.kubectl.items("configmaps", self._own)
        return "".join(each.get("data", {}).get(STOP_REASON_KEY, "") for each in maps)

    def reboot(self, cluster: Descriptor, node: str) -> None:
        if pod := self.nodes()[node].pod:
            self._end(pod)
        self.scale([node], 1)
        self.await_pods([node])

    def retire(self, node: str) -> bool:
        """Stop it for good, so that the next node of this name starts from the image. Whether it existed."""
        if seen := self.nodes().get(node):
            self.stop([node])
            with contextlib.suppress(TpiError):  # If the ConfigMap has gone, so has the cluster.
                self._tell_next_pod(seen, "generation")
        return bool(seen)

    def discard(self, node: str) -> None:
        if self.retire(node):
            self.kubectl("delete", "statefulset", node, "--ignore-not-found")

    def sweep(self) -> None:
        """Never the namespace, nor a claim of storage."""
        self.kubectl("delete", "pods", f"--selector={naming.PROBE}={self._uuid}", "--wait=false")
        self.kubectl("delete", f"statefulsets,{_KINDS}", self._own, "--wait=false")
        claims.remove(self.kubectl, self._uuid)
