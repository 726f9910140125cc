"""What storage has cost. It bills with or without clusters, so its own stack keeps its rates."""

import math
import time
from pathlib import Path
from typing import Any

from tpi import providers
from tpi.errors import TpiError
from tpi.files import read_json, write_json
from tpi.formats import resource_types
from tpi.formats.storage_descriptor import Storage
from tpi.node.metering import charges
from tpi.node.metering.uptime import Span
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.storage import rates as billed
from tpi.workspace import applied
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

Rates = list[dict[str, float]]  # Each is a `billed.rate`, and the time `since` which it holds.
Reading = dict[str, Any]  # `id`, `uuid` and `spans`.


def with_rate(rates: Rates, rate: dict[str, float]) -> Rates:
    """The first rate holds from now, so storage that an earlier tpi made is not charged for its past."""
    last = {key: value for key, value in rates[-1].items() if key != "since"} if rates else {}
    return rates if rate == last else [*rates, {"since": int(time.time()), **rate}]


def read(storage: Storage, rates: Rates, warnings: list[str]) -> Reading:
    now, history = time.time(), None
    if any("per_tb_month" in rate for rate in rates):
        why = "tpi cannot measure it. Give it a `size_gb`."
        if providers.get(storage.provider).pricing.can_measure(storage.backing):
            try:
                history = providers.backing_of(storage).size_history(rates[0]["since"], now)
                why = "AWS measures it once a day."
            except TpiError as error:
                why = str(error)
        if history is None:
            warnings.append(f"The size of '{storage.id}' is not known, nor is its cost: {why}")
    spans: list[Span] = []
    for rate, end in zip(rates, [*(later["since"] for later in rates[1:]), now], strict=False):
        if "per_tb_month" not in rate:
            spans.append([rate["since"], end, rate.get("per_hour", 0)])
        elif history is None:
            spans.append([rate["since"], end, None])
        else:
            for (begun, size), ended in zip(history, [*(at for at, _ in history[1:]), math.inf], strict=False):
                if (start := max(begun, rate["since"])) < min(ended, end):
                    spans.append([start, min(ended, end), charges.for_size(rate["per_tb_month"], size)])
    return {"id": storage.id, "uuid": storage.uuid, "spans": spans}


def _spec(stack: Stack) -> StorageSpec | None:
    found = applied.of(stack)
    return found.spec if found and isinstance(found.spec, StorageSpec) else None


def of_stack(stack: Stack, warnings: list[str]) -> Reading | None:
    """None unless it is storage that costs money."""
    if not (storage := stack.storage()):
        return None
    if rates := stack.output(resource_types.STORAGE_GUARD).get("rates"):
        return read(storage, rates, warnings)
    if not (spec := _spec(stack)) or not billed.rate(spec):
        return None
    warnings.append(f"'{storage.id}' is counted from its next update: `pulumi up --stack {storage.id}`.")
    return {"id": storage.id, "uuid": storage.uuid, "spans": [[0, time.time(), None]]}


def _folder(workspace: Workspace) -> Path:
    return workspace.state_folder() / "usage" / "storage"


def save_last(reading: Reading, workspace: Workspace) -> None:
    _folder(workspace).mkdir(parents=True, exist_ok=True)
    write_json(_folder(workspace) / f"{reading['uuid']}.json", reading)


def of_destroyed(workspace: Workspace) -> list[Reading]:
    return [read_json(path) for path in sorted(_folder(workspace).glob("[!.]*.json"))]


def in_budget(found: dict[str, Stack], cluster: str, spec: ClusterSpec) -> dict[str, Any]:
    """The storage that counts against a cluster's budget, by UUID: all of its own that no other's budget has."""
    if not spec.budget:
        return {}
    counting = {name: its.charges.get("storage", {}) for name, stack in found.items() if (its := stack.descriptor())}
    counted = {}
    for stack in (found[name] for name in spec.needs() if name in found):
        if (storage := stack.storage()) and (its_spec := _spec(stack)) and billed.rate(its_spec):
            # Clusters that were made at the same moment may both have it. The first by name keeps it.
            payer = min((name for name, has in counting.items() if storage.uuid in has), default=cluster)
            if payer == cluster:
                counted[storage.uuid] = billed.for_budget(its_spec, storage)
    return counted


def is_outdated(found: dict[str, Stack], name: str, spec: Spec) -> str | None:
    """Why an update would change what is counted for a stack whose file is as it was."""
    if isinstance(spec, StorageSpec) and billed.rate(spec) != found[name].output(resource_types.STORAGE_GUARD).get(
        "rate", {}
    ):
        return "its cost is counted at today's price from now on"
    if isinstance(spec, ClusterSpec) and (cluster := found[name].descriptor()):
        counted = cluster.charges.get("storage", {})
        return None if in_budget(found, name, spec) == counted else "the storage that its budget counts has changed"
    return None
