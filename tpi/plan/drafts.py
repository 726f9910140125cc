"""A create or an edit that goes no further than its estimate, or its stack file."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tpi import policy, providers
from tpi.errors import NoCredentials, TpiError
from tpi.lifecycle import cost_estimate, networks
from tpi.plan import refusals
from tpi.spec.providers.base import Table
from tpi.spec.stack_file import Spec, StackFile, parse_spec
from tpi.text import Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


def draft(
    workspace: Workspace, planned: Mapping[str, tuple[StackFile, Spec]], *, new: bool, write: bool, say: Say
) -> list[dict[str, Any]]:
    found, deployed = [], {}
    with contextlib.suppress(TpiError):  # Whoever drafts a pull request may have no access to the state.
        deployed = stacks.read(workspace)
    policy.enforce(workspace, {stack: spec for stack, (_, spec) in planned.items()}, with_state=bool(deployed))
    for stack, (file, spec) in planned.items():
        before, is_up = None, stack in deployed and deployed[stack].is_whole
        if new and is_up:
            raise TpiError(f"'{stack}' exists. To change it, use `edit`.")
        with contextlib.suppress(TpiError):
            before = parse_spec(file.source, file.path, as_stored=True)
        if new and before:
            say(f"{file.path} exists, so what is not given here stays as it is there.")
        if before and is_up and (refused := refusals.of_edit(stack, before, spec)):
            raise TpiError(refused[0])
        cluster = deployed[stack].descriptor() if is_up else None
        now = providers.price(before, cost_estimate.quote(before, cluster)) if before else None
        costs = {
            "before": now and now.to_json(),
            "after": providers.price(spec, cost_estimate.quote(spec, cluster)).to_json(),
        }
        estimate = f"{stack}: " + (f"Now: {now}. " if now else "") + cost_estimate.cost(spec, cluster=cluster)
        status = "WRITTEN" if write else "ESTIMATED"
        found.append({"id": stack, "status": status, "cost": costs, "estimate": estimate, "stack_file": str(file.path)})
    for file, spec in planned.values() if write else ():
        if spec.network_stack and spec.table.makes_its_network:
            _write_network(workspace, spec.network_stack, spec.table, say)
        file.save()
        say(f"Wrote {file.path}.")
    return found


def _write_network(workspace: Workspace, network: str, table: Table, say: Say) -> None:
    """The pull request has to bring the region's network too."""
    if workspace.stack_file(network).exists():
        return
    try:
        file = networks.plan(workspace, network, table.regions[0])
    except NoCredentials:
        zones = table.likely_zones
        file = networks.plan(workspace, network, table.regions[0], zones)
        say(f"With no AWS credentials to ask, the network got the zones {', '.join(zones)}. Check that they exist.")
    file.save()
    say(f"Wrote {file.path}. {networks.cost(file)}")
