"""The parts of Pulumi's own formats that tpi reads: its state, its locks, and what its commands print as JSON.

The engine leaves out a key whose value is empty. `resource_types` has the outputs of tpi's own resources.
"""

from typing import NotRequired, TypedDict

# The inputs or outputs of a resource of any provider, before its type has said what shape they have.
Properties = dict[str, object]

# The engine stores a secret as a table that has this key, in place of the value.
SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


class Resource(TypedDict):
    urn: str
    type: str
    id: NotRequired[str]  # A component has none.
    inputs: NotRequired[Properties | None]
    outputs: NotRequired[Properties | None]
    protect: NotRequired[bool]
    initErrors: NotRequired[list[str]]  # Why its last create or update failed halfway.


class PendingOperation(TypedDict):
    """A step that began, and is not known to have ended."""

    type: str  # Such as "creating", "updating" or "deleting".
    resource: Resource


class Manifest(TypedDict):
    time: str  # When the state was written, in ISO 8601.


class Deployment(TypedDict, total=False):
    """A stack's state."""

    manifest: Manifest
    resources: list[Resource] | None
    pending_operations: list[PendingOperation] | None


class Checkpoint(TypedDict, total=False):
    latest: Deployment | None  # None before the first update.


class CheckpointFile(TypedDict):
    """.pulumi/stacks/PROJECT/STACK.json, in a backend that is a folder or a bucket."""

    checkpoint: Checkpoint


class Lock(TypedDict):
    """A file of .pulumi/locks/organization/PROJECT/STACK/."""

    pid: int
    hostname: str
    username: NotRequired[str]
    timestamp: NotRequired[str]


class Credentials(TypedDict, total=False):
    """~/.pulumi/credentials.json."""

    current: str  # The backend of the last `pulumi login`.


class Export(TypedDict, total=False):
    """What `pulumi stack export` prints."""

    deployment: Deployment | None


class StackSummary(TypedDict):
    """An item of `pulumi stack ls --json`."""

    name: str  # It may begin with ORGANIZATION/PROJECT/.
    updateInProgress: NotRequired[bool]  # Only Pulumi Cloud says this.


class HistoryEntry(TypedDict):
    """An item of `pulumi stack history --json`, which has the newest first."""

    kind: str  # Such as "update", "refresh" or "destroy".


class Diagnostic(TypedDict, total=False):
    message: str
    severity: str  # Such as "warning" or "error".
    urn: str  # Of the resource that it is about, if any.


class StepMetadata(TypedDict):
    op: str  # Such as "same", "create" or "delete".
    urn: str
    type: str


class StepEvent(TypedDict):
    metadata: StepMetadata


class Event(TypedDict, total=False):
    """A line of `pulumi up --json`."""

    resourcePreEvent: StepEvent
    diagnosticEvent: Diagnostic


class PreviewStep(TypedDict):
    op: str
    urn: str
    oldState: NotRequired[Resource]
    diffReasons: NotRequired[list[str] | None]  # The properties that differ.
    detailedDiff: NotRequired[Properties | None]  # Its keys are their paths.


class Preview(TypedDict, total=False):
    """What `pulumi preview --json` prints."""

    steps: list[PreviewStep]
    diagnostics: list[Diagnostic]


def type_in(urn: str) -> str:
    """A resource's own type, without those of its parents."""
    return urn.split("::")[2].rpartition("$")[2]
