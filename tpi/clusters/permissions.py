"""Telling someone who lacks a right so, and who has it, before anything has changed.

This is a courtesy. What keeps them out is sshd, root on the cluster, and the provider's own credentials.
"""

import os
from typing import TYPE_CHECKING

from tpi.clusters import known
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import PERMIT_TEARDOWN, PermitTeardownRequest
from tpi.node.system import people
from tpi.remote import keys, session, ssh

if TYPE_CHECKING:  # Job commands import this module, and would start slower with that one.
    from tpi.workspace.stacks import Stack

KEYS_LOST = "TPI_ADMIN_KEYS_LOST"  # Set to a cluster's UUID, this lets it be destroyed without an admin's key.


def require_admin(cluster: Descriptor, to: str) -> None:
    """Raise unless this person has an admin's key. `to` is what they are about to do, such as "stop it"."""
    if not keys.is_admin(cluster):
        raise TpiError(keys.not_admin_message(cluster, to))


def require_operator(stack: "Stack", to: str) -> None:
    """Raise unless this person may change a cluster's stack.

    Anyone may act on a cluster that is not up, unless it is up by a state that they cannot see.
    """
    if cluster := stack.descriptor():
        require_admin(cluster, to)
    elif not stack.resources and (why := known.explain_only_connected(stack.name, "cluster")):
        raise TpiError(why)


def require_to_destroy(cluster: Descriptor, is_admin: bool) -> None:
    """Raise unless this person may destroy a cluster. One that nobody can enter any more must not bill for ever."""
    if not is_admin and os.environ.get(KEYS_LOST) != cluster.uuid:
        raise TpiError(
            f"{keys.not_admin_message(cluster, 'destroy it')}\n"
            f"If every admin's key is lost, set {KEYS_LOST}={cluster.uuid}."
        )


def as_root(cluster: Descriptor) -> ssh.Route | None:
    """The way to a cluster as root. None unless this person has an admin's key, or an account with sudo."""
    if keys.is_admin(cluster):
        return ssh.Route(cluster, keys.as_admin(cluster)).as_user("root")
    person = keys.as_person(cluster)
    return ssh.Route(cluster, person).as_user("root") if people.has_sudo(cluster.users, person.user) else None


def permit_teardown(route: ssh.Route, job: str) -> None:
    """If this person is an admin, let the account that `route` acts as order a teardown with this job.

    A cluster sees only the account that a request runs as, which for an admin may be an ordinary one.
    """
    cluster, account = route.cluster, route.acting_as or route.user
    if "archived_for" in cluster.site or people.has_sudo(cluster.users, account):
        return
    root = as_root(cluster)
    if job == cluster.spending.get("for_job") and keys.holds_an_admins(cluster):  # Its maker, despite TPI_USER.
        root = ssh.Route(cluster, keys.as_admin(cluster)).as_user("root")
    if root:
        session.ask(root, PERMIT_TEARDOWN, PermitTeardownRequest(id=job, user=account))
