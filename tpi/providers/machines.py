"""What tpi asks of a provider at run time, apart from Pulumi. Power is runtime state, never an input."""

from collections.abc import Sequence
from typing import Any, Protocol

from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor


class Machines(Protocol):
    """One cluster's machines, found by its UUID."""

    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        """For each node that exists, whether it is powered on. A provider that cannot see takes `nodes` to be."""

    def hold(self, node: str) -> None:
        """Make a node that cannot be reached now refuse jobs and people's logins until it is configured."""

    def prepare(self, software: dict[str, Any]) -> None:
        """Get an image ready, or refuse it, before any node is drained for its sake."""

    def require_power(self) -> None:
        """Raise unless tpi can stop, start and discard these machines."""

    def require_stoppable(self) -> None:
        """Raise unless they can be stopped now, before any job is ended for that."""

    def stop(self, nodes: Sequence[str]) -> None: ...

    def start(self, nodes: Sequence[str]) -> None: ...

    def last_words(self, login: str) -> str:
        """What a cluster that has stopped itself left on its login node, or nothing."""

    def reboot(self, cluster: Descriptor, node: str) -> None:
        """Returns once the node has gone down."""

    def discard(self, node: str) -> None:
        """Remove a machine, so that an update that refreshes makes another."""

    def sweep(self) -> None:
        """Remove all that carries the cluster's UUID."""


def new_site(provider: str, location: dict[str, Any]) -> dict[str, Any]:
    """Check that a cluster can be made here, and choose what stays fixed for its life."""
    from tpi.providers.local.machines import new_site

    if provider == "kubernetes":
        from tpi.components.kubernetes import resources

        return resources.new_site(location)
    return new_site() if provider == "local" else location


def of(provider: str, uuid: str, site: dict[str, Any]) -> Machines:
    if provider == "local":
        from tpi.providers.local.machines import LocalMachines

        return LocalMachines(uuid, site)
    if provider == "ssh":
        from tpi.providers.ssh.machines import SshMachines

        return SshMachines()
    if provider == "aws":
        from tpi.providers.aws.machines import AwsMachines

        return AwsMachines(uuid, site)
    if provider == "kubernetes":
        from tpi.providers.kubernetes.machines import KubernetesMachines

        return KubernetesMachines(uuid, site)
    raise TpiError(f"This tpi does not know the provider '{provider}'. Install a newer one.")


def of_cluster(cluster: Descriptor) -> Machines:
    return of(cluster.provider, cluster.uuid, cluster.site)


class Census:
    """`running` for many clusters, with one question to each container engine, AWS region and namespace."""

    def __init__(self) -> None:
        self._containers: dict[str, dict[str, bool]] = {}
        self._instances: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._objects: dict[tuple[str, str], list[dict[str, Any]]] = {}

    def running(self, identity: dict[str, Any], nodes: Sequence[str]) -> dict[str, bool]:
        from tpi.providers.local.machines import LocalMachines

        if identity["provider"] == "aws":
            from tpi.providers.aws.machines import powered
            from tpi.remote import aws_api

            if (place := (identity["site"]["account"], identity["site"]["region"])) not in self._instances:
                self._instances[place] = aws_api.instances(identity["site"], None)
            return powered(self._instances[place], identity["uuid"], nodes)
        if identity["provider"] == "kubernetes":
            from tpi.providers.kubernetes import machines as kubernetes

            if (place := (identity["site"]["context"], identity["site"]["namespace"])) not in self._objects:
                self._objects[place] = kubernetes.everyones(identity["site"])
            return kubernetes.powered(self._objects[place], identity["uuid"])
        machines = of(identity["provider"], identity["uuid"], identity["site"])
        if not isinstance(machines, LocalMachines):
            return machines.running(nodes)
        if (program := machines.engine.program) not in self._containers:
            self._containers[program] = machines.engine.powered("tpi.uuid")
        return machines.own(self._containers[program])
