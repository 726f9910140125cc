"""A create or an edit that goes no further than its estimate (`--dry-run`), or its stack file (`--no-apply`)."""

import logging
from collections.abc import Mapping
from typing import TypedDict

from tpi import policy
from tpi.errors import NoCredentials, TpiError
from tpi.lifecycle import cost_estimate, networks
from tpi.plan import refusals
from tpi.plan.records import StackCost
from tpi.spec.stack_file import Spec, StackFile, parse_spec
from tpi.text import Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

log = logging.getLogger(__name__)


class Draft(TypedDict):
    """One stack, as `--dry-run --json` and `--no-apply --json` show it."""

    id: str
    status: str  # ESTIMATED or WRITTEN.
    cost: StackCost
    estimate: str  # The same as a sentence.
    stack_file: str


def draft(
    workspace: Workspace, planned: Mapping[str, tuple[StackFile, Spec]], *, new: bool, write: bool, say: Say
) -> list[Draft]:
    """Check and price stack files that have been edited in memory, and with `write` save them."""
    try:
        state = stacks.read(workspace)
    except TpiError as error:  # Whoever drafts a pull request may have no access to the state.
        log.warning("Drafting without the state: %s", error)
        state = {}
    policy.enforce(workspace, {name: spec for name, (_, spec) in planned.items()}, with_state=bool(state))
    drafts = []
    for name, (file, spec) in planned.items():
        stack = state[name] if name in state and state[name].is_complete else None
        if new and stack:
            raise TpiError(f"'{name}' exists. To change it, use `edit`.")
        before = _saved_spec(file)
        if new and before:
            say(f"{file.path} exists, so what is not given here stays as it is there.")
        if before and stack and (refused := refusals.of_edit(name, before, spec)):
            raise TpiError(refused[0])
        cost, estimate = _price(before, spec, stack)
        status = "WRITTEN" if write else "ESTIMATED"
        drafts.append(
            Draft(id=name, status=status, cost=cost, estimate=f"{name}: {estimate}", stack_file=str(file.path))
        )
    if write:
        for file, spec in planned.values():
            _write_network(workspace, spec, say)
            file.save()
            say(f"Wrote {file.path}.")
    return drafts


def _saved_spec(file: StackFile) -> Spec | None:
    """What the file said before the edit. None if it is new, or was wrong."""
    try:
        return parse_spec(file.source, file.path, as_stored=True)
    except TpiError as error:
        log.debug("No earlier settings to compare with: %s", error)
        return None


def _price(before: Spec | None, after: Spec, stack: Stack | None) -> tuple[StackCost, str]:
    cluster = stack.descriptor() if stack else None
    now = cost_estimate.price(before, cluster) if before else None
    then = cost_estimate.price(after, cluster)
    estimate = cost_estimate.cost(after, cluster=cluster)
    if not now:
        return {"before": None, "after": then.to_json()}, estimate
    return {"before": now.to_json(), "after": then.to_json()}, f"Now: {now}. {estimate}"


def _write_network(workspace: Workspace, spec: Spec, say: Say) -> None:
    """If tpi would make the region's network for this stack, the pull request has to bring its file too."""
    network = spec.network_stack
    if not network or not spec.table.makes_its_network or workspace.stack_file(network).exists():
        return
    try:
        file = networks.plan(workspace, network, spec.table.regions[0])
    except NoCredentials:
        zones = spec.table.likely_zones
        file = networks.plan(workspace, network, spec.table.regions[0], zones)
        say(
            f"With no {spec.provider.upper()} credentials to ask, the network got the zones {', '.join(zones)}. "
            "Check that they exist."
        )
    file.save()
    say(f"Wrote {file.path}. {networks.cost(file)}")
