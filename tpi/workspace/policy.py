"""Holding a workspace's stacks to its policy."""

from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.spec import prices
from tpi.spec.policy import FILE, Policy
from tpi.spec.prices import Spec
from tpi.spec.reading import read_text, validate
from tpi.spec.stack_file import parse_yaml
from tpi.workspace import applied, stacks
from tpi.workspace.folder import Workspace


def read(workspace: Workspace) -> Policy:
    if (misnamed := workspace.root / "policy.yml").exists():
        raise BadInput(f"{misnamed.name} would have no effect. Name it {FILE}.")
    path = workspace.root / FILE
    return parse(read_text(path) if path.exists() or path.is_symlink() else "")


def parse(source: str) -> Policy:
    return validate(Policy, parse_yaml(source, Path(FILE)), FILE, source=source)


def enforce(workspace: Workspace, specs: dict[str, Spec], *, with_state: bool = True) -> None:
    """The workspace's cost is that of its stacks that are up, stopped or not, and so takes the state."""
    policy = read(workspace)
    broken = [f"'{stack}' breaks {rule}" for stack, spec in specs.items() for rule in policy.broken_by(stack, spec)]
    if policy.max_workspace_cost_per_hour is not None and with_state:
        before = {name: applied.counted_cost(stack) for name, stack in stacks.read(workspace).items()}
        after = before | {stack: prices.for_limits(spec) for stack, spec in specs.items()}
        broken += filter(None, [policy.broken_by_total(sum(before.values()), sum(after.values()))])
    if broken:
        raise TpiError("\n".join(broken))
