"""A namespace of Kubernetes, through kubectl, which knows every way in which a kubeconfig can log in."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from tpi.errors import NoCredentials, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.spec.names import ADMIN_USER

CONTAINER = "node"
MISSING = "`kubectl` is not on PATH. Install it: the `kubernetes` provider works through it and your kubeconfig."

Object = dict[str, Any]  # JSON as Kubernetes's API takes and gives it.

_FORBIDDEN = re.compile(r'User "(.*?)" cannot (\w+) resource "([\w/]+)"')
_NO_ANSWER = "Unable to connect|connection refused|was refused|i/o timeout|deadline exceeded|ServiceUnavailable"


class Forbidden(NoCredentials):
    """Kubernetes knows this person, and does not let them."""


def pod_of(node: str) -> str:
    return f"{node}-0"


def _run(command: list[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which("kubectl"):
        raise NoCredentials(MISSING)
    # A person's own preferences, such as being asked before each delete, are not for tpi's commands.
    environment = {**os.environ, "KUBERC": "off"}
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, errors="replace")


def context_and_namespace(context: str | None) -> dict[str, str]:
    """This context, or else the current one, with its namespace. Empty if the kubeconfig does not have it."""
    command = ["kubectl", "config", "view", "--minify", "--output=json"]
    if context:
        command.append(f"--context={context}")
    done = _run(command)
    if done.returncode:
        return {}
    entry = json.loads(done.stdout)["contexts"][0]
    return {"context": entry["name"], "namespace": entry["context"].get("namespace") or "default"}


class Kubectl:
    """Runs kubectl in the context and the namespace of a site."""

    def __init__(self, site: Site) -> None:
        self.context, self.namespace = site["context"], site["namespace"]
        self.command = ["kubectl", f"--context={self.context}", f"--namespace={self.namespace}"]

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        done = _run([*self.command, "--request-timeout=60s", *arguments], stdin)
        if done.returncode:
            raise self._failure(done.stderr)
        return done.stdout

    def _failure(self, stderr: str) -> TpiError:
        lines = [line for line in stderr.strip().splitlines() if not re.match(r"[EIW]\d{4} |Warning: ", line)]
        message = re.sub(r"^(error|Error from server( \(\w+\))?): ", "", " ".join(lines[-4:])).rstrip(".")
        if refused := _FORBIDDEN.search(stderr):
            return Forbidden(self.lacking(refused[1], {refused[3]: [refused[2]]}))
        if re.search(r'context was not found|context ".*" does not exist', stderr):
            return NoCredentials(f"Your kubeconfig has no context '{self.context}'. See `kubectl config get-contexts`.")
        if re.search("Unauthorized|must be logged in|getting credentials|asked for the client to provide", stderr):
            return NoCredentials(f"Kubernetes at '{self.context}' does not accept your login: {message}. Log in again.")
        if re.search(_NO_ANSWER, stderr):
            return Unreachable(f"Kubernetes at '{self.context}' does not answer: {message}.")
        return TpiError(f"Kubernetes: {message or 'kubectl failed and gave no reason'}.")

    def lacking(self, who: str, verbs: Mapping[str, list[str]]) -> str:
        """The message for someone who lacks these verbs on each kind of resource."""
        needs = "; ".join(f"{', '.join(needed)} on {resource}" for resource, needed in verbs.items())
        return (
            f"In namespace '{self.namespace}' of '{self.context}', {who} may not: {needs}. "
            "Ask its administrator for that. `tpi kubernetes role` prints a Role with all that an operator needs."
        )

    def items(self, kinds: str, *arguments: str) -> list[Object]:
        """What `kubectl get` lists. With names among the arguments, those that exist."""
        reply = json.loads(self("get", kinds, "--ignore-not-found", "--output=json", *arguments) or '{"items": []}')
        return list(reply.get("items", [reply]))

    def find(self, kind: str, name: str) -> Object | None:
        return next(iter(self.items(kind, name)), None)

    def patch(self, kind: str, name: str, change: Object, *flags: str) -> None:
        self("patch", kind, name, "--type=merge", "--field-manager=tpi", f"--patch={json.dumps(change)}", *flags)

    def inside(self, node: str, *command: str) -> list[str]:
        """kubectl's arguments for a command in a node's pod."""
        return ["exec", "--stdin", "--quiet", pod_of(node), f"--container={CONTAINER}", "--", *command]


class Tunnel:
    """The way to a login node's sshd through Kubernetes's API."""

    def __init__(self, cluster: Descriptor) -> None:
        self._kubectl, self._node = Kubectl(cluster.site), cluster.login.name

    def command(self) -> list[str]:
        """A command whose input and output are the connection."""
        relay = self._kubectl.inside(self._node, "socat", "-b65536", "-", "TCP:127.0.0.1:22,nodelay")
        return [*self._kubectl.command, *relay]

    def check(self) -> None:
        """Raise what keeps it from working, if anything does."""
        self._kubectl(*self._kubectl.inside(self._node, "true"))


def tunnel_to(cluster: Descriptor, user: str) -> Tunnel | None:
    """None if the login node is no pod, or if this user reaches it by its address.

    Operators have a kubeconfig, and may be somewhere that a load balancer does not admit.
    """
    has_no_address = cluster.login.address == cluster.login.name
    if "namespace" in cluster.site and (has_no_address or user == ADMIN_USER):
        return Tunnel(cluster)
    return None
