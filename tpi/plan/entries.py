"""What a plan says of each stack."""

from dataclasses import dataclass
from typing import Any

from tpi import policy, providers, text
from tpi.clusters import orphans
from tpi.errors import TpiError
from tpi.formats import resource_types
from tpi.formats.prices import StoredQuote
from tpi.lifecycle import cost_estimate
from tpi.plan import configuration, descriptions, effects, leavers, live, refusals, sides
from tpi.plan.sides import Side, Version
from tpi.spec.cluster import ClusterSpec
from tpi.spec.policy import Policy
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.storage import spend
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

UNCHANGED, CHANGED, REFUSED = "UNCHANGED", "CHANGED", "REFUSED"

_LISTS = ("refused", "settings", "effects", "data_at_risk", "jobs", "access", "drift", "notes", "unknown")

_SAY_NOTHING_OF_DRIFT = (
    resource_types.NODE_CONFIG,
    resource_types.CLUSTER_CONFIG,
    resource_types.PROTECTION,
    resource_types.GUARD,
)

Entry = dict[str, Any]


@dataclass
class Comparison:
    workspace: Workspace
    before: Side
    after: Side
    state: dict[str, Stack]
    files_only: bool  # Then `state` serves only to tell whether a stack whose file has gone is up.
    committed: Side | None  # The base commit's, if there is one.
    policy: Policy
    holds_all_to_policy: bool

    def is_destroyed(self, name: str) -> bool:
        stack = None if self.files_only else self.state.get(name)
        return bool(stack and stack.ever_updated and not stack.resources)

    def quote(self, name: str, spec: Spec) -> StoredQuote | None:
        """A plan of files alone asks nobody, so that it needs no credentials and always gives the same bytes."""
        if self.files_only:
            return None
        return cost_estimate.quote(spec, self.state[name].descriptor() if name in self.state else None)

    def entry(self, name: str, named: bool) -> Entry:
        old, new = self.before.get(name), self.after.get(name)
        specs = [version.spec if version else None for version in (old, new)]
        entry: Entry = {
            "id": name,
            "status": UNCHANGED,
            "kind": next((refusals.kind(spec) for spec in reversed(specs) if spec), None),
            "change": "none",
            "summary": "no change",
            "cost": {
                side: spec and providers.price(spec, self.quote(name, spec)).to_json()
                for side, spec in zip(("before", "after"), specs, strict=True)
            },
            **{key: [] for key in _LISTS},
            "node_configuration": "",
            "resources": None,
        }
        if not new:
            self._deleted(entry, old)
        elif not new.spec:
            entry |= {"change": "update" if old else "create", "summary": "its file is wrong", "refused": [new.error]}
        elif self.is_destroyed(name):
            entry |= {"summary": "destroyed, and stays so", "cost": {"before": None, "after": None}}
            entry["notes"].append(f"Only `tpi {entry['kind']} create --name {name}` makes it anew.")
        else:
            self._compare(entry, old if old and old.spec else None, new, named)
        return entry

    def _deleted(self, entry: Entry, old: Version | None) -> None:
        name, stack = entry["id"], self.state.get(entry["id"])
        if stack and stack.identity.get("for_job"):  # Its file is on one machine only.
            return
        if self.committed is not None and name not in self.committed:
            entry["summary"] = "up, and its file was never merged"
            entry["unknown"].append(f"What '{name}' should be. Whoever made it should commit {sides.path_of(name)}.")
            return
        twins = [n for n, new in self.after.items() if n not in self.before and old and new.spec == old.spec]
        what = f"renamed to {twins[0]}" if twins else "deleted"
        kind = entry["kind"] or (stack and stack.kind) or "cluster"
        remedy = f"Restore {sides.path_of(name)}, run `tpi {kind} destroy {name}`, and only then delete the file."
        remedy += " A stack keeps its id for life: `name` sets what is shown." * bool(twins)
        entry |= {"change": "delete", "summary": f"its file is {what}"}
        if stack and stack.resources:
            entry["refused"].append(f"'{name}' is up, and would go on running and billing with no file. {remedy}")
        elif not stack:
            entry["unknown"].append(
                f"Whether '{name}' is up. If it is, it bills on, and the merge is refused. {remedy}"
            )

    def _compare(self, entry: Entry, old: Version | None, new: Version, named: bool) -> None:
        name, spec, stack = entry["id"], new.spec, None if self.files_only else self.state.get(entry["id"])
        assert spec
        unfinished = live.has_unfinished_work(stack) if stack and stack.is_whole else None
        changed = not old or not old.spec or old.spec.model_dump() != spec.model_dump() or old.files != new.files
        if stack and isinstance(spec, ClusterSpec) and not changed:
            unfinished = unfinished or self._remounts(stack, spec)
        if stack and stack.is_whole and not changed:
            unfinished = unfinished or spend.is_outdated(self.state, name, spec)
        if changed or unfinished or named or self.holds_all_to_policy:
            entry["refused"] += policy.broken_by(self.policy, name, spec)
        others = {each: its.spec for each, its in (self.after if self.files_only else self.before | self.after).items()}
        if isinstance(spec, ClusterSpec) and (changed or any(each in self.before for each in spec.needs())):
            entry["refused"] += refusals.of_needs(spec, others)
        if isinstance(spec, ClusterSpec) and spec.for_job and self.files_only:
            entry["refused"].append(
                "for_job: tpi sets this on a cluster that goes with one job, and is never committed."
            )
        if not changed and not unfinished:
            return
        if spec.network_stack and spec.network_stack not in others:
            make = f"`tpi network create --region {spec.table.regions[0]} --name {spec.network_stack}`"
            lacking = f"Its network '{spec.network_stack}' has no stack file, and must be up first: {make}."
            entry["notes" if self.files_only else "refused"].append(lacking)
        entry["refused"] += refusals.of_network(spec, others)
        if isinstance(spec, ClusterSpec):
            entry["unknown"] += refusals.doubts_of_slurm(old and old.spec, spec)
        if entry["cost"]["before"] != entry["cost"]["after"]:
            entry["notes"] += providers.get(spec.provider).pricing.caveats(spec, self.quote(name, spec))
        entry |= {
            "access": descriptions.access(old and old.spec, spec),
            "settings": descriptions.settings(old and old.spec, spec),
        }
        entry["node_configuration"] = configuration.diff(self.workspace, old, new)
        if not old or not old.spec:
            begun = "unfinished" if stack and stack.resources else "new"
            entry |= {"change": "create", "summary": f"{begun}, {descriptions.shape(spec)} {descriptions.place(spec)}"}
            entry["notes"] += filter(
                None, [isinstance(spec, ClusterSpec) and spec.idle_stop and spec.table.saves_nothing]
            )
            return
        found = effects.of(name, old.spec, spec)
        entry |= {"change": "update", "summary": descriptions.summary(old.spec, spec), "data_at_risk": found.at_risk}
        entry["effects"] = found.lines + [unfinished] * bool(unfinished)
        entry["access"] += leavers.keys_kept(old.spec, spec, others, self.state)
        entry["refused"] += refusals.of_edit(name, old.spec, spec)
        if self.files_only and found.may_hit_jobs:
            entry["unknown"].append("Which running jobs this hits. `tpi plan` with an admin's key lists them.")
        if isinstance(spec, ClusterSpec) and spec.idle_stop and (old.files != new.files or unfinished):
            entry["notes"].append(f"Workers that are asleep then take no job until `tpi cluster start {name}`.")

    def _remounts(self, stack: Stack, spec: ClusterSpec) -> str | None:
        """A cluster's update also takes up what has changed in its storage's own stack."""
        mounts, attached = live.mounts_of(spec, self.state), spec.attachments()
        for name, mount in mounts.items():
            if (planned := self.after.get(name)) and isinstance(planned.spec, StorageSpec):
                mount["read_only"] = attached[name] or planned.spec.read_only
        changed = [f"'{name}'" for name, mount in mounts.items() if stack.identity["mounts"].get(name) != mount]
        return f"it mounts {text.some(changed)} anew, with the storage's new settings" if changed else None

    def ask_for_namesakes(self, entry: Entry) -> None:
        name, stack = entry["id"], self.state.get(entry["id"])
        if entry["change"] != "create" or entry["refused"] or (stack and stack.identity):
            return
        if spec := self.after[name].spec:
            try:
                orphans.require_none(self.workspace, name, spec, only_if_seen=True)
            except TpiError as error:
                entry["refused"].append(str(error))

    def ask_the_cluster(self, entry: Entry) -> None:
        name, stack = entry["id"], self.state.get(entry["id"])
        old, new = self.before.get(name), self.after.get(name)
        if entry["change"] != "update" or entry["refused"] or not (stack and (cluster := stack.descriptor())):
            return
        if not (old and old.spec and new and isinstance(new.spec, ClusterSpec)):
            return
        found = effects.of(name, old.spec, new.spec)
        try:
            entry["refused"] += filter(None, [live.refusal(stack, new.spec, self.state)])
            if live.is_stopped(cluster):
                entry["notes"].append("It is stopped, and stays so. Its nodes catch up when it is started.")
            elif found.may_hit_jobs:
                entry["jobs"] = live.jobs_hit(cluster, found)
        except TpiError as error:
            entry["unknown"].append(f"Which running jobs this hits, and whether the cluster refuses it. {error}")

    def ask_the_engine(self, entry: Entry, drift: bool) -> None:
        name, stack = entry["id"], self.state.get(entry["id"])
        old, new = self.before.get(name), self.after.get(name)
        changed = entry["change"] in ("create", "update")
        if not new or not new.spec or entry["refused"] or not (changed or (drift and old)):
            return
        if waiting := [each for each in refusals.needs(new.spec) if each not in self.before]:
            entry["unknown"].append(f"What the engine would do, until {text.some(waiting)} is up.")
            return
        try:
            preview = live.Preview(self.workspace, name, is_new=not stack, refresh=drift and bool(old))
        except TpiError as error:
            entry["unknown"].append(f"What the engine would do. {error}")
            return
        if preview.error:
            entry["refused"].append(preview.error.replace(f"{self.workspace.root}/", ""))
            return
        entry["resources"] = preview.resources()
        if drift:
            entry["drift"] = preview.of_nodes("drift")
            entry["unknown"] += [f"The drift of {why}." for why in preview.of_nodes("unchecked")]
            for resource in entry["resources"] if not changed else ():
                if resource["type"] not in _SAY_NOTHING_OF_DRIFT:
                    how = (
                        "is gone"
                        if resource["operation"] == "create"
                        else f"differs in {text.some(resource['properties'])}"
                    )
                    entry["drift"].append(f"{resource['type']} {resource['name']} {how}")
            left = preview.of_nodes("left")
            if entry["drift"]:
                but = ", but for what says otherwise" if left else ""
                entry["notes"].append(f"`pulumi up --refresh --stack {name}` repairs the drift{but}.")
            entry["drift"] += left
            if entry["drift"] and not changed:
                entry["summary"] = "changed by hand"


def withhold(entry: Entry) -> None:
    """Of a refused edit, nothing happens. What it asked for stays under `settings`."""
    entry |= {"effects": [], "data_at_risk": [], "access": [], "notes": [], "unknown": []}
    entry |= {"node_configuration": "", "resources": None}
    entry["jobs"] = [job for job in entry["jobs"] if job["effect"] == live.IN_THE_WAY]
    entry["cost"]["after"] = entry["cost"]["before"]
