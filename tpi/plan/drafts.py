"""A create or an edit that goes no further than its estimate, or its stack file."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tpi.errors import NoCredentials, TpiError
from tpi.lifecycle import cost_estimate, networks
from tpi.lifecycle.updates import Say
from tpi.plan import refusals
from tpi.spec import prices
from tpi.spec.prices import Spec
from tpi.spec.providers.aws import AwsCluster, AwsStorage
from tpi.spec.stack_file import StackFile, parse_spec
from tpi.workspace import policy, stacks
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
        now = prices.of(before, cost_estimate.quote(before, cluster)) if before else None
        costs = {
            "before": now and now.to_json(),
            "after": prices.of(spec, cost_estimate.quote(spec, cluster)).to_json(),
        }
        estimate = f"{stack}: " + (f"Now: {now}. " if now else "") + cost_estimate.cost(spec, cluster=cluster)
        status = "WRITTEN" if write else "ESTIMATED"
        found.append({"id": stack, "status": status, "cost": costs, "estimate": estimate, "stack_file": str(file.path)})
    for file, spec in planned.values() if write else ():
        if table := refusals.network_table(spec):
            _write_network(workspace, table, say)
        file.save()
        say(f"Wrote {file.path}.")
    return found


def _write_network(workspace: Workspace, table: AwsCluster | AwsStorage, say: Say) -> None:
    """The pull request has to bring the region's network too."""
    if table.network or workspace.stack_file(table.network_id).exists():
        return
    try:
        file = networks.plan(workspace, table.network_id, table.region)
    except NoCredentials:
        zones = sorted({table.zone or f"{table.region}a", *(table.region + letter for letter in "abc")})
        file = networks.plan(workspace, table.network_id, table.region, zones)
        say(f"With no AWS credentials to ask, the network got the zones {', '.join(zones)}. Check that they exist.")
    file.save()
    say(f"Wrote {file.path}. {networks.cost(file)}")
