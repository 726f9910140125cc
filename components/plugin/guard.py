"""Resources that only refuse. A guard is deleted first, so a destroy that it refuses has changed nothing."""

import os
from pathlib import Path

from tpi import text
from tpi.clusters import activity, meter_readings, pending_uploads, permissions
from tpi.components.plugin.identity import refuse_if_newer
from tpi.components.plugin.kind import Kind, PartlyDone
from tpi.errors import REST_IS_UPDATED, TpiError, deletion_protection_error
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor
from tpi.providers.discovery import Found
from tpi.remote import keys
from tpi.workspace import recorded
from tpi.workspace.folder import Workspace

Guard = resource_types.ClusterGuard


def _describe_missed(cluster: str, missed: dict[str, str]) -> str:
    return "\n".join(
        [
            f"The update did not reach {text.some(missed)}. {REST_IS_UPDATED}",
            *list(missed.values())[:5],
            "A node that has missed an update takes no job, and no login but admins'. Once it is back, update again, "
            f"as with `tpi cluster start {cluster}`. Until then, machines that the update removes stay, and bill.",
        ]
    )


class ClusterGuard(Kind[Guard, Guard]):
    """A cluster's last resource. It fails an update that missed a node, and refuses a destroy that would lose work."""

    def create(self, inputs: Guard) -> tuple[str, Guard]:
        self.update({"deletion_protection": False}, inputs)
        return str(inputs["descriptor"]["uuid"]), {}

    def adopt(self, inputs: Guard, found: Found) -> tuple[str, Guard]:
        activity.send_protection(Descriptor.from_json(inputs["descriptor"]), inputs["deletion_protection"])
        return found.uuid, {}

    def update(self, state: Guard, inputs: Guard) -> None:
        if inputs["deletion_protection"] != state["deletion_protection"]:
            activity.send_protection(Descriptor.from_json(inputs["descriptor"]), inputs["deletion_protection"])
        if inputs.get("missed"):
            raise PartlyDone(_describe_missed(str(inputs["descriptor"]["id"]), inputs["missed"]))

    def delete(self, state: Guard) -> None:
        cluster = Descriptor.from_json(state["descriptor"])
        refuse_if_newer(cluster.id, cluster.tpi_version)
        permissions.require_to_destroy(cluster, keys.holds_an_admins(cluster))
        if state["deletion_protection"] or recorded.earlier(cluster.id).is_protected:
            raise deletion_protection_error("cluster", cluster.id)
        if os.environ.get(activity.DESTROY_WHILE_BUSY) == cluster.uuid:
            pending_uploads.require_sent(cluster)
            return
        instead = f"`tpi cluster destroy {cluster.id}` asks, and then destroys it anyway."
        try:
            jobs = activity.jobs(cluster)
        except TpiError as error:
            raise TpiError(f"Cannot tell whether '{cluster.id}' is running jobs. {error}\n{instead}") from None
        if jobs:
            raise TpiError(f"'{cluster.id}' has {activity.describe_jobs(jobs)}. Wait, or cancel them. {instead}")
        pending_uploads.require_sent(cluster)
        try:
            activity.fill_archive(cluster)
        except TpiError as error:
            raise TpiError(f"{error}\n{instead}") from None
        meter_readings.save_before_destroy(cluster, Workspace.around(Path.cwd()))


class Protection(Kind[resource_types.Protection, resource_types.Protection]):
    """Nothing but a place for Pulumi's `protect`: see `components.resource.protection`."""

    def create(self, inputs: resource_types.Protection) -> tuple[str, resource_types.Protection]:
        return inputs["of"], {}


class StackKind(Kind[resource_types.StackKind, resource_types.StackKind]):
    """Keeps a stack what it is. Other components would be other resources, and these would be deleted."""

    def check(self, old: resource_types.StackKind, new: resource_types.StackKind) -> None:
        if old and old["kind"] != new["kind"]:
            raise TpiError(
                f"This stack is of the kind '{old['kind']}', and making it '{new['kind']}' would delete its data. "
                "Undo the edit, and use another id for the new one."
            )

    def create(self, inputs: resource_types.StackKind) -> tuple[str, resource_types.StackKind]:
        return inputs["kind"], {}
