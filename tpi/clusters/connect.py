"""Using a cluster with nothing but an account on it."""

import dataclasses
from collections.abc import Callable

from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor, Node
from tpi.remote import hosts, keys, session, ssh
from tpi.spec.providers.ssh import Endpoint
from tpi.spec.reading import validate
from tpi.workspace.folder import Workspace

_FIRST_CONTACT = "first-contact"  # Stands for the cluster's UUID until that is known.


def connect(address: str, host_key: str | None, trust: Callable[[str], None]) -> Descriptor:
    """`host_key` is a key or its fingerprint. Without it or an entry in known_hosts, `trust` is asked."""
    place = validate(Endpoint, address, f"'{address}'")
    if not place.user:
        raise BadInput(f"Name your account too: `tpi cluster connect USER@{address}`.")
    door = Node("login", place.host, place.port, _host_key(place, host_key, trust))
    try:
        cluster = fetch(Descriptor(place.host, _FIRST_CONTACT, "", [door], site={"connected_as": place.user}))
    finally:
        ssh.disconnect(_FIRST_CONTACT)
    for other in known.cached(Workspace.current()):
        same_door = (other.login.address, other.login.port) == (place.host, place.port)
        if other.uuid != cluster.uuid and same_door and other.is_connected:  # It has been made anew.
            known.forget(other.uuid)
        elif other.uuid != cluster.uuid and other.id == cluster.id:
            raise TpiError(
                f"You already use another cluster with the id '{cluster.id}'. Disconnect it, or set TPI_HOME."
            )
    known.save(cluster, None)
    return cluster


def fetch(last_seen: Descriptor) -> Descriptor:
    """The cluster as it now describes itself, with the way in that this person has."""
    door, user = last_seen.login, last_seen.site["connected_as"]
    route = hosts.route(last_seen.id, last_seen.uuid, [door], user)
    try:
        cluster = Descriptor.from_json(session.call(route, "descriptor")["descriptor"])
    except ssh.Refused:
        raise TpiError(
            f"{door.address} refused your keys for user '{user}'. {keys.WHERE_FROM} An operator lists your "
            "public key under `users` in the cluster's stack file."
        ) from None
    except TpiError as error:
        if "tpi-node" in str(error) and ("not found" in str(error) or "No such file" in str(error)):
            raise TpiError(f"{door.address} is not the login node of a tpi cluster.") from None
        raise
    login = dataclasses.replace(cluster.login, address=door.address, port=door.port, host_key=door.host_key)
    return dataclasses.replace(cluster, nodes=[login, *cluster.nodes[1:]], site={"connected_as": user})


def _host_key(place: Endpoint, given: str | None, trust: Callable[[str], None]) -> str:
    if not given and (remembered := hosts.known_keys(place.host, place.port)):
        return remembered[0]
    if not (offered := hosts.offered_keys(place.host, place.port)):
        raise Unreachable(f"No SSH server answers at {place.host} on port {place.port}.")
    if not given:
        trust(f"{place} has the host key {keys.fingerprint(offered[0])}. Is that what your operator gave you?")
        return offered[0]
    for key in offered:
        if keys.bare(given) in (key, keys.fingerprint(key)):
            return key
    raise TpiError(f"{place} has the host key {keys.fingerprint(offered[0])}, not the one given. Nothing was sent.")


def disconnect(cluster_id: str) -> Descriptor:
    """Forget a connected cluster. Nothing changes on it."""
    for cluster in known.connected():
        if cluster.id == cluster_id:
            known.forget(cluster.uuid)
            ssh.disconnect(cluster.uuid)
            return cluster
    raise NotFound(f"You have not connected to a cluster '{cluster_id}'.")
