"""What a stack's last whole update applied. Its guard keeps this, since the guard is updated last."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from tpi.formats import parsing, resource_types
from tpi.formats.resource_types import AppliedSettings
from tpi.spec.reading import validate
from tpi.spec.stack_file import MODELS, Spec
from tpi.workspace.stacks import Stack


class Applied(NamedTuple):
    spec: Spec
    files: dict[str, str]  # For each file of the stack's own deploys, the id that git has for its contents.


def to_input(spec: Spec, files: Mapping[str, str] = {}) -> str:
    """The value for a guard's input `applied`."""
    settings = AppliedSettings(spec=spec.model_dump(mode="json", exclude_unset=True), files=dict(files))
    return json.dumps(settings, sort_keys=True)


def from_stack(stack: Stack) -> Applied | None:
    """None if the stack is not whole, or an earlier tpi has kept nothing."""
    stored = (
        stack.output(resource_types.GUARD).get("applied")
        or stack.output(resource_types.STORAGE_GUARD).get("applied")
        or stack.output(resource_types.NETWORK_GUARD).get("applied")
    )
    if not stored:
        return None
    place = f"The state of '{stack.name}'"
    settings = parsing.loads(AppliedSettings, stored, place)
    spec = validate(MODELS[f"tpi:{stack.kind}"], settings["spec"], place, as_stored=True)
    assert isinstance(spec, Spec)
    return Applied(spec, settings["files"])
