"""Checking a workspace's stacks against its policy file."""

import fnmatch
from collections.abc import Iterator
from pathlib import Path

from tpi import providers, text
from tpi.errors import BadInput, TpiError
from tpi.spec import names
from tpi.spec.addresses import is_the_world
from tpi.spec.cluster import ClusterSpec
from tpi.spec.policy import FILE, Policy, Rule
from tpi.spec.reading import read_text, validate
from tpi.spec.stack_file import Spec, parse_yaml
from tpi.spec.storage import StorageSpec
from tpi.workspace import applied, stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack


def read(workspace: Workspace) -> Policy:
    """The workspace's policy. One that has no file allows everything."""
    if (misnamed := workspace.root / "policy.yml").exists():
        raise BadInput(f"{misnamed.name} would have no effect. Name it {FILE}.")
    path = workspace.root / FILE
    return parse(read_text(path) if path.exists() or path.is_symlink() else "")


def parse(source: str) -> Policy:
    return validate(Policy, parse_yaml(source, Path(FILE)), FILE, source=source)


def enforce(workspace: Workspace, specs: dict[str, Spec], *, with_state: bool = True) -> None:
    """Raise if these stacks would break the policy.

    The workspace's cost includes its other stacks that are up, stopped or not. Without `with_state`, it is not checked.
    """
    policy = read(workspace)
    broken = [f"'{stack}' breaks {rule}" for stack, spec in specs.items() for rule in broken_by(policy, stack, spec)]
    if policy.max_workspace_cost_per_hour is not None and with_state:
        before = {name: _deployed_cost(stack) for name, stack in stacks.read(workspace).items()}
        after = before | {stack: counted_cost(spec) for stack, spec in specs.items()}
        if over_limit := broken_by_total(policy, sum(before.values()), sum(after.values())):
            broken.append(over_limit)
    if broken:
        raise TpiError("\n".join(broken))


def counted_cost(spec: Spec) -> float:
    """The dollars an hour that count against the policy's limits."""
    return providers.get(spec.provider).pricing.for_limits(spec)


def _deployed_cost(stack: Stack) -> float:
    found = applied.from_stack(stack)
    return counted_cost(found.spec) if found else float(stack.identity.get("price_per_hour") or 0)


def broken_by(policy: Policy, stack: str, spec: Spec) -> list[str]:
    """A line for each rule that a stack breaks, and is not exempt from."""
    exempt = {*policy.exempt.get(stack, ())}
    # A cluster that goes with its one job can be neither protected nor idle.
    if isinstance(spec, ClusterSpec) and spec.for_job and stack == names.cluster_for(spec.for_job):
        exempt |= {"require_deletion_protection", "require_idle_stop"}
    return [f"{FILE}: {rule}: {why}" for rule, why in _broken_rules(policy, spec) if rule not in exempt]


def _broken_rules(policy: Policy, spec: Spec) -> Iterator[tuple[Rule, str]]:
    cost, most = counted_cost(spec), policy.max_stack_cost_per_hour
    if most is not None and cost > most:
        yield "max_stack_cost_per_hour", f"{text.dollars(cost)} is more than {text.dollars(most)}."
    is_limited = most is not None or policy.max_workspace_cost_per_hour is not None
    if is_limited and isinstance(spec, ClusterSpec):
        for group in providers.get(spec.provider).pricing.unpriced_for_limits(spec):
            yield "max_stack_cost_per_hour", f"its cost is unknown. Set `{group.key('price_per_node_hour')}`."
    if allowed := policy.allowed_regions:
        others = [region for region in spec.table.regions if region not in allowed]
        if others:
            yield "allowed_regions", f"{text.some(others)} is not among {', '.join(allowed)}."
    is_borrowed = isinstance(spec, StorageSpec) and spec.as_planned("").is_borrowed
    holds_data = isinstance(spec, ClusterSpec | StorageSpec) and not is_borrowed
    if policy.require_deletion_protection and holds_data and not spec.deletion_protection:
        yield "require_deletion_protection", "set `deletion_protection: true`."
    if isinstance(spec, ClusterSpec):
        yield from _broken_cluster_rules(policy, spec)


def _broken_cluster_rules(policy: Policy, spec: ClusterSpec) -> Iterator[tuple[Rule, str]]:
    patterns, longest = policy.allowed_types or ["*"], policy.max_idle_stop
    for group in spec.groups_with_nodes():
        types = spec.table.type_names(group.instance_type)
        if not any(fnmatch.fnmatchcase(name.lower(), each.strip().lower()) for name in types for each in patterns):
            yield "allowed_types", spec.about(group, f"{group.instance_type} is not among {', '.join(patterns)}.")
        stops_in_time = group.idle_stop and group.idle_stop <= (longest or group.idle_stop)
        if (policy.require_idle_stop or longest) and spec.traits.can_stop and not stops_in_time:
            yield "require_idle_stop", f"set `{group.key('idle_stop')}: {text.duration(longest or 1800)}`, or less."
    if policy.forbid_open_ssh and is_the_world(sources := spec.table.ssh_sources):
        yield "forbid_open_ssh", f"{spec.provider}.ssh_from lets in {text.some(sources)}. List your own addresses."
    if policy.forbid_open_ssh and spec.table.open_ssh:
        yield "forbid_open_ssh", spec.table.open_ssh.objection


def broken_by_total(policy: Policy, before: float, after: float) -> str | None:
    """A line if a change takes the workspace's dollars an hour over the limit.

    One that costs no more is let through, so that a workspace over its limit can be brought back under.
    """
    most = policy.max_workspace_cost_per_hour
    if most is None or round(after, 4) <= max(most, round(before, 4)):
        return None
    return (
        f"{FILE}: max_workspace_cost_per_hour: the workspace would cost {text.dollars(after)}, "
        f"which is more than {text.dollars(most)}."
    )
