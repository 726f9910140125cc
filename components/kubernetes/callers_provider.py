"""Checking a Kubernetes provider that a program has given to a component.

tpi reaches the pods through kubectl and the operator's kubeconfig, so both have to lead to the same Kubernetes.
"""

import json
import os
from pathlib import Path

import pulumi
from pulumi import Output
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tpi.components.base import AnySettings
from tpi.components.kubernetes.scope import identifier_of, site_of
from tpi.components.resource import callers_provider, known, provider_settings, refusing
from tpi.errors import BadInput
from tpi.formats.providers import Site
from tpi.remote.kubectl import Kubectl, Object

# Of a kubeconfig's cluster. pulumi-kubernetes takes a change of any for another Kubernetes, and replaces every object.
_COMPARED = ("server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url")


def check(component: pulumi.ComponentResource, settings: AnySettings) -> Output[str | None]:
    """Gives the provider's `cluster_identifier`, if it has one that tpi's own provider would not."""
    provider = callers_provider(component, "kubernetes")
    if not provider:
        return known(None)
    values = Output.all(settings.get(site_of), provider_settings(provider))
    return Output.unsecret(values.apply(lambda given: _check(*given)))


@refusing()
def _check(site: Site, given: dict[str, str]) -> str | None:
    if given.get("renderYamlToDirectory"):
        raise BadInput("providers: this Kubernetes provider only writes YAML, and tpi needs the objects made.")
    operators: Object = json.loads(Kubectl(site)("config", "view", "--raw", "--output=json"))
    if not (ours := _cluster_in(operators, site["context"], None)):
        raise BadInput(
            f"kubernetes.context: your kubeconfig has no '{site['context']}'. tpi reaches the pods through kubectl, "
            "so add the provider's Kubernetes to it under that name."
        )
    kubeconfig = given.get("kubeconfig")
    config = operators if kubeconfig in (None, "", os.environ.get("KUBECONFIG")) else _read(str(kubeconfig))
    theirs = _cluster_in(config, given.get("context") or config.get("current-context"), given.get("cluster"))
    if differing := [key for key in _COMPARED if (theirs.get(key) or None) != (ours.get(key) or None)]:
        raise BadInput(
            f"providers: the Kubernetes provider leads to {theirs.get('server', 'no server')}, and "
            f"'{site['context']}' in your kubeconfig, which tpi uses, to {ours.get('server')}. "
            f"Their `{differing[0]}` differs. Give the provider context='{site['context']}' and no kubeconfig, or name "
            "its context in `kubernetes.context`."
        )
    identifier = given.get("clusterIdentifier")
    return identifier if identifier != identifier_of(site) else None


def _read(kubeconfig: str) -> Object:
    """The provider takes a kubeconfig's path, or its text."""
    path = os.path.expanduser(kubeconfig)
    try:
        config = YAML(typ="safe").load(Path(path).read_bytes() if os.path.isfile(path) else kubeconfig)
    except YAMLError:  # Its message would quote the text, which holds keys.
        config = None
    if not isinstance(config, dict):
        raise BadInput("providers: the Kubernetes provider's `kubeconfig` is neither a file nor a kubeconfig's text.")
    return config


def _cluster_in(config: Object, context: str | None, cluster: str | None) -> Object:
    """The entry of this cluster, or else of the context's. Empty if there is none."""
    contexts = {entry["name"]: entry["context"] for entry in config.get("contexts") or ()}
    clusters: dict[str | None, Object] = {entry["name"]: entry["cluster"] for entry in config.get("clusters") or ()}
    return clusters.get(cluster or contexts.get(context, {}).get("cluster"), {})
