"""The kinds of resource that a `kubernetes` cluster has: the checks before its objects, and the waits after."""

import json
from typing import TypedDict

from tpi import text
from tpi.clusters import known
from tpi.components.plugin.kind import NOT_KNOWN, Kind
from tpi.errors import NoCredentials, TpiError, Unreachable
from tpi.formats.providers import Site
from tpi.formats.unknowns import has_unknowns
from tpi.providers.discovery import Found
from tpi.providers.kubernetes import naming, pod_errors, waiting
from tpi.providers.kubernetes.machines import KubernetesMachines
from tpi.providers.kubernetes.pod_errors import Problem
from tpi.remote.kubectl import Kubectl, Object

ADMISSION = "tpi:kubernetes:Admission"
NODE = "tpi:kubernetes:Node"
DOOR = "tpi:kubernetes:Door"

_ADDRESS_WITHIN = 600


class Owner(TypedDict, total=False):
    """The cluster that a resource belongs to."""

    uuid: str
    site: Site


class AdmissionInputs(Owner, total=False):
    names: dict[str, list[str]]  # Of the objects that the cluster will have, by their kind.
    pods: list[Object]  # A template of each kind of pod.


class NodeInputs(Owner, total=False):
    name: str
    set: str  # The StatefulSet's UID.
    image: str
    settings: str  # Differs when the pod has to be replaced.


class NodeState(NodeInputs, total=False):
    host_key: str
    instance: str
    booted: bool
    problem: str  # Why a worker that was down has not come back.


class DoorInputs(TypedDict, total=False):
    site: Site
    service: str
    given_address: str | None  # From the stack file.
    patience: int
    settings: list[object]  # Only compared: a change of them may change the address.


class DoorState(DoorInputs, total=False):
    address: str
    port: int


class Admission(Kind[AdmissionInputs, AdmissionInputs]):
    """Refuses to take over what is someone else's, and tries each kind of pod on the API server without making it."""

    replaceable = True

    def create(self, inputs: AdmissionInputs) -> tuple[str, AdmissionInputs]:
        return inputs["uuid"], self.update({}, inputs)

    def adopt(self, inputs: AdmissionInputs, found: Found) -> tuple[str, AdmissionInputs]:
        """Comes before every object, so a file that describes other pods has changed none."""
        nodes = _machines(inputs).nodes()
        for template in inputs["pods"]:
            has = nodes[name := str(naming.label(template, naming.NODE))].set["spec"]["template"]
            if naming.annotation(has, naming.SETTINGS) != naming.annotation(template, naming.SETTINGS):
                raise TpiError(
                    f"{name} was made with another `instance_type`, `image`, `storage` or `kubernetes` than the file "
                    f"has. Make the file say what `kubectl get statefulset {name} -o yaml` shows."
                )
        return self.create(inputs)

    def update(self, state: AdmissionInputs, inputs: AdmissionInputs) -> AdmissionInputs:
        kubectl = Kubectl(inputs["site"])
        taken = [
            f"{item['kind'].lower()}/{item['metadata']['name']}"
            for item in kubectl.items(",".join(inputs["names"]))
            if item["metadata"]["name"] in inputs["names"][item["kind"].lower()]
            and naming.label(item, naming.UUID) != inputs["uuid"]
        ]
        if taken:
            raise TpiError(
                f"Namespace '{kubectl.namespace}' already has {text.some(taken)}, which this stack did not make. "
                "Use another id, or another namespace."
            )
        for template in inputs["pods"]:
            _try_pod(kubectl, template)
        return {}


def _try_pod(kubectl: Kubectl, template: Object) -> None:
    spec = {key: value for key, value in template["spec"].items() if key != "serviceAccountName"}  # Not made yet.
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"generateName": "tpi-"}, "spec": spec}
    try:
        kubectl("create", "--dry-run=server", "--validate=false", "--filename=-", stdin=json.dumps(pod))
    except (NoCredentials, Unreachable):
        raise
    except TpiError as error:
        if "exceeded quota" not in str(error):  # The pod that it replaces may be what fills the quota.
            raise TpiError(f"No node can start: {pod_errors.creation_problem(kubectl, str(error)).text}") from None


def _machines(values: Owner) -> KubernetesMachines:
    return KubernetesMachines(values["uuid"], values["site"])


def _is_a_worker_that_is_down(machines: KubernetesMachines, inputs: NodeInputs) -> bool:
    """Such a one, as on a machine that has died, must not keep the others from being updated."""
    cluster = known.by_uuid(inputs["uuid"])
    if not cluster or inputs["name"] == cluster.login.name:
        return False
    seen = machines.nodes().get(inputs["name"])
    return not (seen and seen.pod and pod_errors.is_ready(seen.pod))


class Node(Kind[NodeInputs, NodeState]):
    """A StatefulSet never replaces its own pod. This does, once `plugin.rollout` has found the node idle."""

    after_failure = NodeState(booted=False)

    @staticmethod
    def _outputs(inputs: NodeInputs) -> NodeState:
        return {"instance": f"{inputs['set'][:8]} {inputs['image']}", "booted": True, "problem": ""}

    def create(self, inputs: NodeInputs) -> tuple[str, NodeState]:
        machines, node = _machines(inputs), inputs["name"]
        machines.start([node])
        return node, self._outputs(inputs) | {"host_key": machines.host_key(node)}

    def adopt(self, inputs: NodeInputs, found: Found) -> tuple[str, NodeState]:
        """The host key of a cluster that is stopped stays empty until an update finds it running."""
        if (node := inputs["name"]) not in found.running:
            return self.create(inputs)
        return node, self._outputs(inputs) | {"host_key": found.host_keys.get(node, "")}

    def unfinished(self, state: NodeState) -> bool:
        return not state["booted"] or not state["host_key"]

    def foresee(self, state: NodeState, inputs: NodeInputs) -> NodeState:
        host_key = state["host_key"] or NOT_KNOWN
        if has_unknowns([inputs["set"], inputs["image"]]):
            return {"instance": NOT_KNOWN, "host_key": host_key}
        return {**self._outputs(inputs), "host_key": host_key}

    def update(self, state: NodeState, inputs: NodeInputs) -> NodeState:
        machines, node = _machines(inputs), inputs["name"]
        was_down = _is_a_worker_that_is_down(machines, inputs)
        try:
            machines.await_pods([node])
        except (NoCredentials, Unreachable):
            raise
        except TpiError as error:
            if not was_down:
                raise
            # Another `instance` has its NodeConfig look for it, and so keep it out and fail the update at its end.
            return {"instance": f"{inputs['set'][:8]} down", "booted": False, "problem": str(error)}
        if not state["host_key"] and machines.running()[node]:
            return self._outputs(inputs) | {"host_key": machines.host_key(node)}
        return self._outputs(inputs)

    def exists(self, state: NodeState) -> bool:
        seen = _machines(state).nodes().get(state["name"])
        return seen is not None and seen.set["metadata"]["uid"] == state["set"]

    def delete(self, state: NodeState) -> None:
        _machines(state).retire(state["name"])


class Door(Kind[DoorInputs, DoorState]):
    """Where people with no kubeconfig reach SSH."""

    replaceable = True

    def create(self, inputs: DoorInputs) -> tuple[str, DoorState]:
        return inputs["service"], self.update({}, inputs)

    def foresee(self, state: DoorState, inputs: DoorInputs) -> DoorState:
        return {"address": NOT_KNOWN, "port": NOT_KNOWN}

    def update(self, state: DoorState, inputs: DoorInputs) -> DoorState:
        kubectl, name, found = Kubectl(inputs["site"]), inputs["service"], DoorState()

        def pending(hints: waiting.Hints) -> dict[str, Problem | None]:
            if not (service := kubectl.find("service", name)):
                raise TpiError(f"The Service {name} no longer exists. `pulumi up --refresh` makes it again.")
            balanced = service["spec"]["type"] == "LoadBalancer"
            ingress = (service["status"].get("loadBalancer", {}).get("ingress") or [{}])[0]
            found["address"] = inputs.get("given_address") or ingress.get("hostname") or ingress.get("ip", "")
            found["port"] = service["spec"]["ports"][0]["port" if balanced else "nodePort"]
            if found["address"]:
                return {}
            return {f"The load balancer {name} has no address": pod_errors.balancer_problem(service, hints.events)}

        waiting.until(kubectl, pending, inputs["patience"], _ADDRESS_WITHIN)
        return found
