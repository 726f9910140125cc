"""Asking Pulumi's engine what it would do to a stack, and what has been changed by hand."""

from typing import Literal

from tpi import providers, text
from tpi.errors import TpiError
from tpi.formats import parsing, resource_types
from tpi.formats.pulumi import PreviewStep, type_in
from tpi.plan import refusals
from tpi.plan.comparison import Comparison
from tpi.plan.records import Entry, ResourceChange
from tpi.workspace.engine import Engine

SIGNS = {"create": "+", "update": "~", "delete": "-", "replace": "+-"}  # The operations that a plan shows.

_NOT_SHOWN = ("pulumi:pulumi:Stack", "pulumi:providers:")
# A step of one of these only repairs drift, which is listed already.
_NOT_DRIFT = (
    resource_types.NODE_CONFIG,
    resource_types.CLUSTER_CONFIG,
    resource_types.PROTECTION,
    resource_types.GUARD,
)


def add_to(entry: Entry, comparison: Comparison, *, drift: bool) -> None:
    """Add the engine's diff to a stack's entry, or else why there is none. `drift` refreshes first."""
    name = entry["id"]
    spec, changed = comparison.new_spec(name), entry["change"] in ("create", "update")
    refresh = drift and name in comparison.before
    if not spec or entry["refused"] or not (changed or refresh):
        return
    if waiting := [needed for needed in refusals.needs(spec) if needed not in comparison.before]:
        entry["unknown"].append(f"What the engine would do, until {text.some(waiting)} is up.")
        return
    flags = ["--refresh", "--show-sames"] if refresh else []
    try:
        engine = Engine(comparison.workspace, explain=providers.explain)
        steps, refusal = engine.preview(name, *flags, is_new=name not in comparison.state)
    except TpiError as error:
        entry["unknown"].append(f"What the engine would do. {error}")
        return
    if refusal:
        entry["refused"].append(refusal.replace(f"{comparison.workspace.root}/", ""))
        return
    steps = [step for step in steps if not type_in(step["urn"]).startswith(_NOT_SHOWN)]
    entry["resources"] = _resource_changes(steps)
    if drift:
        _add_drift(entry, steps, changed)


def _resource_changes(steps: list[PreviewStep]) -> list[ResourceChange]:
    changes = [
        ResourceChange(
            operation=step["op"],
            type=type_in(step["urn"]),
            name=_name(step),
            properties=sorted(step.get("detailedDiff") or step.get("diffReasons") or ()),
        )
        for step in steps
        if step["op"] in SIGNS
    ]
    return sorted(changes, key=lambda change: (change["type"], change["name"], change["operation"]))


def _add_drift(entry: Entry, steps: list[PreviewStep], changed: bool) -> None:
    entry["drift"] = _found_by_refresh(steps, "drift")
    entry["unknown"] += [f"The drift of {why}." for why in _found_by_refresh(steps, "unchecked")]
    if not changed:  # Then only drift explains a step.
        entry["drift"] += [_as_drift(each) for each in _resource_changes(steps) if each["type"] not in _NOT_DRIFT]
    unrepairable = _found_by_refresh(steps, "left")
    if entry["drift"]:
        exception = ", but for what says otherwise" if unrepairable else ""
        entry["notes"].append(f"`pulumi up --refresh --stack {entry['id']}` repairs the drift{exception}.")
    entry["drift"] += unrepairable
    if entry["drift"] and not changed:
        entry["summary"] = "changed by hand"


def _as_drift(change: ResourceChange) -> str:
    how = "is gone" if change["operation"] == "create" else f"differs in {text.some(change['properties'])}"
    return f"{change['type']} {change['name']} {how}"


def _found_by_refresh(steps: list[PreviewStep], output: Literal["drift", "left", "unchecked"]) -> list[str]:
    """What the refresh has recorded in this output, of all resources."""
    found: set[str] = set()
    for step in steps:
        if step["op"] == "refresh" or "oldState" not in step:
            continue
        recorded = (step["oldState"].get("outputs") or {}).get(output) or []
        lines = parsing.checked(list[str], [recorded] if isinstance(recorded, str) else recorded, _name(step))
        if type_in(step["urn"]) == resource_types.NODE_CONFIG or output == "unchecked":
            lines = [f"{_name(step)}: {line}" for line in lines]
        found.update(lines)
    return sorted(found)


def _name(step: PreviewStep) -> str:
    return step["urn"].split("::", 3)[3]
