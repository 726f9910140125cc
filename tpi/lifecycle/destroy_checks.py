"""Checking that a cluster may be destroyed, and finding out what would be lost with it."""

from typing import NamedTuple

from tpi import text
from tpi.clusters import activity, pending_uploads, permissions, stop_reason
from tpi.errors import TpiError, deletion_protection_error
from tpi.formats.descriptor import Descriptor
from tpi.jobs import archived_homes, archives
from tpi.lifecycle import unsaved_data
from tpi.remote import keys
from tpi.spec.names import OPERATOR_USER
from tpi.workspace.stacks import Stack


class Loss(NamedTuple):
    """What a destroy would take, to be agreed to first."""

    warnings: list[str]
    variables: dict[str, str]  # These tell the cluster's guard of that agreement.


def assess(stack: Stack) -> Loss:
    """Raise if the destroy would be refused, and else say what it would take. A running cluster fills its archive."""
    cluster = stack.descriptor() if stack.is_complete else None
    if cluster:
        permissions.require_to_destroy(cluster, keys.is_admin(cluster))
    if stack.is_protected:
        raise deletion_protection_error("cluster", stack.name)
    if not cluster:
        return Loss([], {})
    override = {activity.DESTROY_WHILE_BUSY: cluster.uuid}
    try:
        is_on, jobs = activity.is_on(cluster), activity.jobs(cluster)
    except TpiError as error:
        unknown = f"Cannot tell whether '{cluster.id}' is running jobs, nor what files are only there. {error}"
        return Loss([unknown], override | {pending_uploads.MAY_LOSE: cluster.uuid})
    pending_uploads.require_sent(cluster)
    if not is_on:
        return Loss(_loss_when_stopped(cluster), {})
    busy = [f"'{cluster.id}' has {activity.describe_jobs(jobs)}."] if jobs else []
    unarchived = _fill_archive(cluster)
    return Loss(busy + unsaved_data.describe(cluster) + unarchived, override if busy or unarchived else {})


def _loss_when_stopped(cluster: Descriptor) -> list[str]:
    reason = stop_reason.read(cluster)
    if stop_reason.awaits_destroy(reason):
        try:
            return archived_homes.describe_teardown(archives.archive_of(cluster))
        except TpiError as error:
            return [f"'{cluster.id}' was torn down into an archive that cannot be read now. {error}"]
    if reason and stop_reason.is_teardown(reason):
        return [f"'{cluster.id}' kept its disk from its teardown, because {reason['kept']}."]
    people = text.some(sorted({OPERATOR_USER, *cluster.users}), 10)
    jobs = f"any job that '{cluster.archive['id']}' lacks" if cluster.archive else "all that their jobs wrote"
    return [
        f"'{cluster.id}' has the homes of {people}, and {jobs}. It is stopped, so tpi cannot list their files. "
        f"After `tpi cluster start {cluster.id}`, this command does."
    ]


def _fill_archive(cluster: Descriptor) -> list[str]:
    """Gives a warning if some job could not be archived."""
    try:
        activity.fill_archive(cluster)
    except TpiError as error:
        return [str(error)]
    return []
