"""What an operator must be allowed in a namespace. It is checked before anything is made."""

import contextlib
import json
from collections.abc import Mapping

from tpi.errors import TpiError
from tpi.remote.kubectl import Forbidden, Kubectl, Object

Needs = Mapping[str, list[str]]  # The verbs for each resource, which is written as kubectl does: NAME[.GROUP][/PART].

_READ = ["get", "list", "watch"]
_ALL = [*_READ, "create", "patch", "delete"]

FOR_EXISTING_CLAIMS: Needs = {"persistentvolumeclaims": _READ, "events": ["list"]}
FOR_CLAIMS: Needs = {"persistentvolumeclaims": _ALL, "events": ["list", "watch"], "pods": ["list"]}
FOR_CLUSTERS: Needs = {
    **FOR_CLAIMS,
    **dict.fromkeys(("configmaps", "serviceaccounts", "services", "statefulsets.apps"), _ALL),
    **dict.fromkeys(("networkpolicies.networking.k8s.io", "poddisruptionbudgets.policy"), _ALL),
    **dict.fromkeys(("roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io"), _ALL),
    "pods": [*_READ, "create", "delete"],
    "pods/exec": ["get", "create"],
    "statefulsets.apps/scale": ["get", "patch"],
}


def _parts(resource: str) -> dict[str, str]:
    whole, _, part = resource.partition("/")
    name, _, group = whole.partition(".")
    return {"resource": name, "group": group, "subresource": part}


def role(name: str = "tpi-operator") -> Object:
    rules = [
        {
            "apiGroups": [(parts := _parts(resource))["group"]],
            "resources": ["/".join(filter(None, [parts["resource"], parts["subresource"]]))],
            "verbs": list(verbs),
        }
        for resource, verbs in FOR_CLUSTERS.items()
    ]
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules}


def require(kubectl: Kubectl, needs: Needs) -> None:
    """Each is asked apart, since a cloud's own authorizer cannot list what it allows."""
    asked = [(resource, verb) for resource, verbs in needs.items() for verb in verbs]
    reviews = [
        {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {"namespace": kubectl.namespace, "verb": verb, **_parts(resource)}},
        }
        for resource, verb in asked
    ]
    request = json.dumps({"apiVersion": "v1", "kind": "List", "items": reviews})
    answers = kubectl("create", "--validate=false", "-f-", "--output=jsonpath={.status.allowed} ", stdin=request)
    lacking: dict[str, list[str]] = {}
    for (resource, verb), allowed in zip(asked, answers.split(), strict=True):
        if allowed != "true":
            lacking.setdefault(resource, []).append(verb)
    if lacking:
        raise Forbidden(kubectl.lacking("you", lacking))
    with contextlib.suppress(Forbidden):  # Then it exists, since a Role in it has allowed all that.
        if not kubectl.find("namespace", kubectl.namespace):
            raise TpiError(
                f"kubernetes.namespace: '{kubectl.context}' has no namespace '{kubectl.namespace}'. tpi neither makes "
                f"nor removes one: `kubectl --context={kubectl.context} create namespace {kubectl.namespace}`."
            )
