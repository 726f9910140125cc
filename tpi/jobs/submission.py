"""What a client asks a cluster to queue: a job, or the jobs of a sweep, under ids that it makes itself."""

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from tpi import text
from tpi.errors import BadInput, Unreachable
from tpi.formats import parsing
from tpi.formats.descriptor import FIRST_GROUP, Descriptor
from tpi.formats.job_record import Settings, Upload
from tpi.formats.job_status import QueuedJob, SweepMember
from tpi.formats.job_verbs import PushAccepted, PushRequest
from tpi.jobs import index
from tpi.node.jobs import masking
from tpi.node.runner import variables
from tpi.spec import startable
from tpi.spec.job import JobSpec

UPDATE = "An operator updates it with `pulumi up`."


def _id(kind: str, entropy: bytes) -> str:
    return f"{kind}-" + "".join("23456789abcdefghijkmnpqrstuvwxyz"[byte % 32] for byte in entropy[:12])


class JobSubmission:
    """One push or rerun: its request, and what to tell of it afterwards."""

    def __init__(
        self,
        spec: JobSpec,
        job_id: str | None = None,
        *,
        rerun_of: str | None = None,
        teardown: bool = False,
        fresh: bool = False,
        inherited: Collection[str] = (),
    ) -> None:
        if unset := [name for name in spec.secrets if name not in os.environ]:
            raise BadInput(f"secrets: {text.some(unset)} is not set in your environment. Export it, and try again.")
        self.spec, self.id = spec, job_id or _id("s" if spec.sweep else "j", os.urandom(12))
        if self.id.startswith("s-") != bool(spec.sweep):
            raise BadInput(f"'{self.id}': a sweep's id starts with s-, and a job's with j-.")
        self._members: list[SweepMember] = [
            {"id": _id("j", hashlib.sha256(f"{self.id} {number}".encode()).digest()), "values": values}
            for number, values in enumerate(spec.grid() if spec.sweep else ())
        ]
        self.request: PushRequest = {
            "id": self.id,
            "spec": parsing.checked(Settings, spec.model_dump(), "The job"),
            "needs": spec.needs(),
            "members": self._members,
            "secrets": {name: os.environ[name] for name in spec.secrets},
            "rerun_of": rerun_of,
            "teardown": teardown,
            "fresh": fresh,
        }
        startable.check(self.request["spec"], self.request["secrets"], inherited)

    def warnings(self, cluster: Descriptor, accepted: PushAccepted) -> list[str]:
        found = self._unmasked(cluster, accepted)
        if not accepted.get("expands_env") and (names := text.some(variables.expanded(self.request["spec"]))):
            found.append(
                f"'{cluster.id}' was set up by an earlier tpi, which leaves $ and ~ as text in {names}. {UPDATE}"
            )
        if self.spec.group not in (None, FIRST_GROUP) and "group" not in accepted["plan"]:
            found.append(f"'{cluster.id}' was set up by an earlier tpi, which passes over `group`. {UPDATE}")
        return found

    def _unmasked(self, cluster: Descriptor, accepted: PushAccepted) -> list[str]:
        """Warnings about secrets that the job's log would show."""
        secrets = self.request["secrets"]
        if secrets and not accepted.get("guards_secrets"):
            return [f"'{cluster.id}' was set up by an earlier tpi, which does not mask secrets in logs. {UPDATE}"]
        if short := [name for name, value in secrets.items() if 0 < len(os.fsencode(value).strip()) < masking.SHORTEST]:
            return [f"Not masked in the log, being shorter than {masking.SHORTEST} bytes: {text.some(short)}."]
        return []

    def remember(self, cluster: Descriptor, folder: Path | None) -> None:
        """Note where the job goes. Call this before it can be queued, so that a client that is killed finds it."""
        for name in (*(member["id"] for member in self._members), self.id):
            index.save(name, cluster, folder)

    def uncertain(self, error: Unreachable) -> Unreachable:
        """The error for a connection that dropped once the cluster had all that it needs."""
        return Unreachable(f"{error}\nThe job may be queued. Before pushing again: `tpi job info {self.id}`.")

    def queued(
        self, cluster: Descriptor, accepted: PushAccepted, upload: Upload, withheld: Iterable[str] = ()
    ) -> QueuedJob:
        job: QueuedJob = {
            "id": self.id,
            "status": "Pending",
            "cluster": cluster.id,
            "exit_code": None,
            "resources": accepted["resources"],
            "group": accepted["plan"].get("group", FIRST_GROUP),
            "nodes": accepted["plan"]["nodes"][0],
            "node_range": accepted["plan"]["nodes"],
            "placeholder_gpus": cluster.placeholder_gpus,
            "holds": not self.spec.commands and not self.spec.roles,
            "upload": upload,
            "credential_files": sorted(withheld),
            "rerun_of": self.request["rerun_of"],
            "teardown": self.request["teardown"],
        }
        if self._members:
            job["jobs"] = self._members
        return job
