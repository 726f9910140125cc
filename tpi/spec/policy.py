"""`policy.yaml`: what the stacks of a workspace may be. docs/review.md describes each key."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from tpi.spec.addresses import Region
from tpi.spec.reading import Model
from tpi.spec.values import FORMAT, Dollars, Format, Seconds, Texts, listed

FILE = "policy.yaml"

Rule = Literal[
    "max_stack_cost_per_hour",
    "allowed_types",
    "allowed_regions",
    "require_deletion_protection",
    "require_idle_stop",
    "forbid_open_ssh",
]


class Policy(Model):
    format: Format = FORMAT
    max_stack_cost_per_hour: Dollars | None = None
    max_workspace_cost_per_hour: Dollars | None = None
    allowed_types: Annotated[Texts, Field(min_length=1)] | None = None
    allowed_regions: Annotated[list[Region], Field(min_length=1), BeforeValidator(listed)] | None = None
    require_deletion_protection: bool = False
    require_idle_stop: bool = False
    max_idle_stop: Seconds | None = None
    forbid_open_ssh: bool = False
    exempt: dict[str, Annotated[list[Rule], BeforeValidator(listed)]] = {}

    @model_validator(mode="after")
    def _no_blanks(self) -> "Policy":
        if blank := [key for key in self.model_fields_set if getattr(self, key) is None]:
            raise ValueError(f"{min(blank)}: has no value, and so would limit nothing. Give it one, or remove it.")
        return self
