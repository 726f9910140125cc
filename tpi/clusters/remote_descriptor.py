"""Asking a cluster for its own descriptor. That is how someone who has no access to its stack learns of changes."""

import dataclasses

from tpi.errors import TpiError
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Empty
from tpi.remote import keys, session, ssh, ssh_hosts


def fetch(last_seen: Descriptor) -> Descriptor:
    """The cluster as it now describes itself, with the address and the account through which this person got in."""
    entry, user = last_seen.login, last_seen.site["connected_as"]
    route = ssh_hosts.route(last_seen.id, last_seen.uuid, [entry], user)
    try:
        cluster = Descriptor.from_json(session.ask(route, job_verbs.DESCRIPTOR, Empty())["descriptor"])
    except ssh.Refused:
        raise TpiError(
            f"{entry.address} refused your keys for user '{user}'. {keys.WHERE_FROM} An operator lists your "
            "public key under `users` in the cluster's stack file."
        ) from None
    except TpiError as error:
        if _lacks_tpi(str(error)):
            raise TpiError(f"{entry.address} is not the login node of a tpi cluster.") from None
        raise
    login = dataclasses.replace(cluster.login, address=entry.address, port=entry.port, host_key=entry.host_key)
    return dataclasses.replace(cluster, nodes=[login, *cluster.nodes[1:]], site={"connected_as": user})


def _lacks_tpi(error: str) -> bool:
    """Only the text of the remote shell's complaint tells this."""
    return "tpi-node" in error and ("not found" in error or "No such file" in error)
