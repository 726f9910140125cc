"""Using a cluster with nothing but an account on it."""

from tpi.clusters import known, remote_descriptor
from tpi.errors import BadInput, NotFound, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor, Node
from tpi.remote import keys, ssh, ssh_hosts
from tpi.spec.addresses import Endpoint
from tpi.spec.reading import validate
from tpi.text import Confirm
from tpi.workspace.folder import Workspace

_FIRST_CONTACT = "first-contact"  # Stands for the cluster's UUID until that is known.


def connect(address: str, host_key: str | None, trust: Confirm) -> Descriptor:
    """Fetch the descriptor of the cluster at USER@HOST[:PORT], and remember it.

    `host_key` is a key or its fingerprint. Without it or an entry in known_hosts, `trust` is asked.
    """
    place = validate(Endpoint, address, f"'{address}'")
    if not place.user:
        raise BadInput(f"Name your account too: `tpi cluster connect USER@{address}`.")
    login = Node("login", place.host, place.port, _host_key(place, host_key, trust))
    placeholder = Descriptor(place.host, _FIRST_CONTACT, "", [login], site={"connected_as": place.user})
    try:
        cluster = remote_descriptor.fetch(placeholder)
    finally:
        ssh.disconnect(_FIRST_CONTACT)
    for other in known.cached(Workspace.current()):
        if other.uuid == cluster.uuid:
            continue
        same_address = (other.login.address, other.login.port) == (place.host, place.port)
        if same_address and other.is_connected:  # It has been made anew.
            known.forget(other.uuid)
        elif other.id == cluster.id:
            raise TpiError(
                f"You already use another cluster with the id '{cluster.id}'. Disconnect it, or set TPI_HOME."
            )
    known.save(cluster, None)
    return cluster


def _host_key(place: Endpoint, given: str | None, trust: Confirm) -> str:
    if not given and (remembered := ssh_hosts.known_keys(place.host, place.port)):
        return remembered[0]
    if not (offered := ssh_hosts.offered_keys(place.host, place.port)):
        raise Unreachable(f"No SSH server answers at {place.host} on port {place.port}.")
    if not given:
        trust(f"{place} has the host key {keys.fingerprint(offered[0])}. Is that what your operator gave you?")
        return offered[0]
    for key in offered:
        if keys.without_comment(given) in (key, keys.fingerprint(key)):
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
