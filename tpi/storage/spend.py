"""What storage has cost. It bills with or without clusters, so its own stack keeps its rates."""

import logging
import math
import time
from pathlib import Path

from tpi import providers
from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import parsing, resource_types
from tpi.formats.parsing import Damaged
from tpi.formats.prices import StorageRate
from tpi.formats.resource_types import DatedRate, Rate
from tpi.formats.saved_usage import StorageReading
from tpi.formats.storage_descriptor import Storage
from tpi.formats.usage import Span
from tpi.node.metering import charges
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.storage import rates
from tpi.workspace import applied
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

log = logging.getLogger(__name__)

_Sizes = list[tuple[float, float]]  # Each time at which storage's size changed, and its bytes from then on.


def with_rate(history: list[DatedRate], rate: Rate) -> list[DatedRate]:
    """Add a rate to storage's history, if it differs from the last.

    The first holds from now too, so storage that an earlier tpi made is not charged for its past.
    """
    last = {key: value for key, value in history[-1].items() if key != "since"} if history else {}
    if rate == last:
        return history
    return [*history, {"since": int(time.time()), **rate}]


def read(storage: Storage, history: list[DatedRate], warnings: list[str]) -> StorageReading:
    """What storage that has had these rates has cost until now. If its size is unknown, that adds to `warnings`."""
    now, sizes = time.time(), None
    if any("per_tb_month" in rate for rate in history):
        sizes = _sizes(storage, history[0]["since"], now, warnings)
    ends = [*(later["since"] for later in history[1:]), now]
    spans: list[Span] = []
    for rate, end in zip(history, ends, strict=False):
        if "per_tb_month" not in rate:
            spans.append((rate["since"], end, rate.get("per_hour", 0)))
        elif sizes is None:
            spans.append((rate["since"], end, None))
        else:
            spans += _spans_by_size(rate["per_tb_month"], sizes, rate["since"], end)
    return {"id": storage.id, "uuid": storage.uuid, "spans": spans}


def _sizes(storage: Storage, since: float, now: float, warnings: list[str]) -> _Sizes | None:
    sizes, why = None, "tpi cannot measure it. Give it a `size_gb`."
    pricing = providers.get(storage.provider).pricing
    if pricing.can_measure(storage.backing):
        try:
            sizes = providers.backing_of(storage).size_history(since, now)
            why = pricing.why_unmeasured
        except TpiError as error:
            why = str(error)
    if sizes is None:
        warnings.append(f"The size of '{storage.id}' is not known, nor is its cost: {why}")
    return sizes


def _spans_by_size(per_tb_month: float, sizes: _Sizes, since: float, until: float) -> list[Span]:
    spans: list[Span] = []
    changes = [*(at for at, _ in sizes[1:]), math.inf]
    for (began, size), changed in zip(sizes, changes, strict=False):
        start, end = max(began, since), min(changed, until)
        if start < end:
            spans.append((start, end, charges.rate_for_size(per_tb_month, size)))
    return spans


def _billed_spec(stack: Stack) -> StorageSpec | None:
    """What was last applied to a stack, if it is storage that costs money."""
    found = applied.from_stack(stack)
    if found and isinstance(found.spec, StorageSpec) and rates.rate(found.spec):
        return found.spec
    return None


def read_stack(stack: Stack, warnings: list[str]) -> StorageReading | None:
    """What a stack has cost until now. None unless it is storage that costs money."""
    storage = stack.storage()
    if not storage:
        return None
    if history := stack.output(resource_types.STORAGE_GUARD).get("rates"):
        return read(storage, history, warnings)
    if not _billed_spec(stack):
        return None
    warnings.append(f"'{storage.id}' is counted from its next update: `pulumi up --stack {storage.id}`.")
    return {"id": storage.id, "uuid": storage.uuid, "spans": [(0, time.time(), None)]}


def _folder(workspace: Workspace) -> Path:
    return workspace.state_folder() / "usage" / "storage"


def save_last(reading: StorageReading, workspace: Workspace) -> None:
    """Keep the reading of storage that is being destroyed."""
    _folder(workspace).mkdir(parents=True, exist_ok=True)
    write_json(_folder(workspace) / f"{reading['uuid']}.json", reading)


def read_destroyed(workspace: Workspace, warnings: list[str]) -> list[StorageReading]:
    """The readings that `save_last` has kept. One that is damaged adds to `warnings`."""
    readings = []
    for path in sorted(_folder(workspace).glob("[!.]*.json")):
        try:
            readings.append(parsing.loads(StorageReading, path.read_bytes(), path))
        except parsing.Damaged as error:
            warnings.append(f"Some storage that was destroyed is not counted. {error}")
    return readings


def _budgeted_by(stack: Stack) -> dict[str, StorageRate]:
    """If its state is damaged, another cluster's budget counts that storage too, which errs on the safe side."""
    try:
        cluster = stack.descriptor()
    except Damaged as error:
        log.warning("%s", error)
        return {}
    return cluster.charges.get("storage", {}) if cluster else {}


def in_budget(found: dict[str, Stack], cluster: str, spec: ClusterSpec) -> dict[str, StorageRate]:
    """The storage that counts against a cluster's budget, by UUID: all of its own that no other's budget has."""
    if not spec.budget:
        return {}
    budgets = {name: _budgeted_by(stack) for name, stack in found.items()}
    counted = {}
    for stack in (found[name] for name in spec.needs() if name in found):
        if (storage := stack.storage()) and (storage_spec := _billed_spec(stack)):
            # Clusters that were made at the same moment may both have it. The first by name keeps it.
            payer = min((name for name, uuids in budgets.items() if storage.uuid in uuids), default=cluster)
            if payer == cluster:
                counted[storage.uuid] = rates.for_budget(storage_spec, storage)
    return counted


def why_outdated(found: dict[str, Stack], name: str, spec: Spec) -> str | None:
    """Why an update would change what is counted for a stack whose file is as it was. None if it would not."""
    if isinstance(spec, StorageSpec):
        if rates.rate(spec) != found[name].output(resource_types.STORAGE_GUARD).get("rate", {}):
            return "its cost is counted at today's price from now on"
    elif isinstance(spec, ClusterSpec):
        cluster = found[name].descriptor()
        if cluster and in_budget(found, name, spec) != cluster.charges.get("storage", {}):
            return "the storage that its budget counts has changed"
    return None
