"""All that a plan has read of a workspace, from which it works out each stack's entry."""

from dataclasses import dataclass

from tpi import providers
from tpi.formats.prices import StoredQuote
from tpi.lifecycle import cost_estimate
from tpi.plan.sides import Side
from tpi.providers.pricing import Price
from tpi.spec.policy import Policy
from tpi.spec.stack_file import Spec
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack


@dataclass
class Comparison:
    workspace: Workspace
    before: Side
    after: Side
    state: dict[str, Stack]
    files_only: bool  # Then `state` serves only to tell whether a stack whose file has gone is up.
    committed: Side | None  # The base commit's, if there is one.
    policy: Policy
    holds_all_to_policy: bool  # Otherwise a stack that does not change is not checked against it.

    def deployed(self, name: str) -> Stack | None:
        """A stack's state, if this plan compares with the state."""
        return None if self.files_only else self.state.get(name)

    def old_spec(self, name: str) -> Spec | None:
        return self.before[name].spec if name in self.before else None

    def new_spec(self, name: str) -> Spec | None:
        return self.after[name].spec if name in self.after else None

    def known_specs(self) -> dict[str, Spec | None]:
        """Every stack that has a file or is up, with None for one whose file cannot be read."""
        versions = self.after if self.files_only else self.before | self.after
        return {name: version.spec for name, version in versions.items()}

    def is_destroyed(self, name: str) -> bool:
        stack = self.deployed(name)
        return bool(stack and stack.ever_updated and not stack.resources)

    def quote(self, name: str, spec: Spec) -> StoredQuote | None:
        """The provider's current prices for a stack's machines.

        A plan of files alone asks nobody, so that it needs no credentials and always gives the same bytes.
        """
        if self.files_only:
            return None
        return cost_estimate.quote(spec, self.state[name].descriptor() if name in self.state else None)

    def price(self, name: str, spec: Spec) -> Price:
        cluster = self.state[name].descriptor() if name in self.state and not self.files_only else None
        return providers.price(cost_estimate.as_found(spec, cluster), self.quote(name, spec))
