"""`policy.yaml`: what the stacks of a workspace may be. docs/review.md describes each key."""

import fnmatch
import ipaddress
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from tpi import text
from tpi.spec import names, prices
from tpi.spec.cluster import ClusterSpec
from tpi.spec.prices import Spec
from tpi.spec.providers import ec2
from tpi.spec.providers.aws import Region
from tpi.spec.reading import Model
from tpi.spec.storage import StorageSpec
from tpi.spec.values import FORMAT, Dollars, Format, Seconds, Texts, listed

FILE = "policy.yaml"
_MOST_ADDRESSES = 1 << 24  # A /8. Two halves of the internet are no narrower than 0.0.0.0/0.

Rule = Literal[
    "max_stack_cost_per_hour",
    "allowed_types",
    "allowed_regions",
    "require_deletion_protection",
    "require_idle_stop",
    "forbid_open_ssh",
]


def is_the_world(cidrs: list[str]) -> bool:
    networks = ipaddress.collapse_addresses(map(ipaddress.IPv4Network, cidrs))
    return sum(network.num_addresses for network in networks if not network.is_private or not network.prefixlen) > (
        _MOST_ADDRESSES
    )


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
        for key in sorted(key for key in self.model_fields_set if getattr(self, key) is None):
            raise ValueError(f"{key}: has no value, and so would limit nothing. Give it one, or remove it.")
        return self

    def broken_by(self, stack: str, spec: Spec) -> list[str]:
        exempt = {*self.exempt.get(stack, ())}
        # A cluster that goes with its one job can be neither protected nor idle.
        if isinstance(spec, ClusterSpec) and spec.for_job and stack == names.cluster_for(spec.for_job):
            exempt |= {"require_deletion_protection", "require_idle_stop"}
        broken = (f"{FILE}: {rule}: {why}" for rule, why in self._broken(spec) if rule not in exempt)
        return list(broken)

    def _broken(self, spec: Spec) -> Iterator[tuple[Rule, str]]:
        price, most = prices.of(spec), self.max_stack_cost_per_hour
        if most is not None and (cost := prices.for_limits(spec)) > most:
            yield "max_stack_cost_per_hour", f"{text.dollars(cost)} is more than {text.dollars(most)}."
        is_unknown = price.basis == prices.UNKNOWN and not prices.for_limits(spec)
        if spec.aws and is_unknown and {most, self.max_workspace_cost_per_hour} != {None}:
            yield "max_stack_cost_per_hour", "its cost is unknown. Set `price_per_node_hour`."
        regions = [spec.aws.region, *getattr(spec.aws, "replicate_to", ())] if spec.aws else []
        if others := [region for region in regions if region not in (self.allowed_regions or regions)]:
            yield "allowed_regions", f"{text.some(others)} is not among {', '.join(self.allowed_regions or ())}."
        borrowed = isinstance(spec, StorageSpec) and spec.as_planned("").is_borrowed
        holds_data = isinstance(spec, ClusterSpec | StorageSpec) and not borrowed
        if self.require_deletion_protection and holds_data and not spec.deletion_protection:
            yield "require_deletion_protection", "set `deletion_protection: true`."
        if isinstance(spec, ClusterSpec):
            yield from self._broken_by_cluster(spec)

    def _broken_by_cluster(self, spec: ClusterSpec) -> Iterator[tuple[Rule, str]]:
        types = [spec.instance_type, *[ec2.type_of(spec.instance_type)] * bool(spec.aws)]
        types += [shape for shape, offer in ec2.CATALOG.items() if offer.ec2_type == spec.instance_type]
        patterns = self.allowed_types or ["*"]
        if not any(fnmatch.fnmatchcase(name.lower(), each.strip().lower()) for name in types for each in patterns):
            yield "allowed_types", f"{spec.instance_type} is not among {', '.join(patterns)}."
        if (self.require_idle_stop or self.max_idle_stop) and spec.provider != "ssh":
            longest = self.max_idle_stop
            if not spec.idle_stop or spec.idle_stop > (longest or spec.idle_stop):
                yield "require_idle_stop", f"set `idle_stop: {text.duration(longest or 1800)}`, or less."
        if self.forbid_open_ssh and is_the_world(spec.ssh_from):
            yield (
                "forbid_open_ssh",
                f"{spec.provider}.ssh_from lets in {text.some(spec.ssh_from)}. List your own addresses.",
            )
        if self.forbid_open_ssh and spec.kubernetes and spec.kubernetes.expose == "NodePort":
            yield "forbid_open_ssh", "a NodePort lets in whoever can reach a machine. Use `expose: LoadBalancer`."

    def broken_by_total(self, before: float, after: float) -> str | None:
        """A change that costs no more is let through, so that a workspace over its limit can be brought back under."""
        if (most := self.max_workspace_cost_per_hour) is None or round(after, 4) <= max(most, round(before, 4)):
            return None
        return (
            f"{FILE}: max_workspace_cost_per_hour: the workspace would cost {text.dollars(after)}, "
            f"which is more than {text.dollars(most)}."
        )
