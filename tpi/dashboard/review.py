"""The last look at a job before it is created."""

import stat
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import tomli_w
from nicegui import ui

from tpi import api, text
from tpi.clusters import known
from tpi.dashboard import widgets
from tpi.dashboard.board import BOARD
from tpi.dashboard.lines import safe
from tpi.dashboard.picker import Picker
from tpi.dashboard.widgets import div
from tpi.formats.descriptor import Descriptor, NodeGroup
from tpi.jobs import credential_files, descriptions, inputs, submission
from tpi.jobs.progress import Collector
from tpi.jobs.walk import Walk
from tpi.node.jobs.job_secrets import SecretFile
from tpi.node.slurm import resources
from tpi.remote import keys
from tpi.spec.job import JobSpec


class Plan(NamedTuple):
    """A job that is ready to be pushed, with what its review shows."""

    spec: JobSpec
    cluster: str
    folder: Path
    id: str  # Made once, so that creating it again after a dropped connection makes no second job.
    facts: dict[str, str | None]
    warnings: list[str]
    held: Mapping[str, SecretFile]  # The credential files that are not on the disk.


def describe_group(cluster: Descriptor, group: NodeGroup) -> str:
    price = cluster.price_of(group.name)
    cost = f", {text.dollars(price)} an hour for each node" if price else ""
    return f"{group.name}: {len(group.workers)} x {group.instance_type}{cost}"


def plan(
    spec: JobSpec, cluster_id: str, folder: Path, uploaded: Collection[str], held: Mapping[str, SecretFile]
) -> Plan:
    """Work out what a push would do. This refuses what the cluster would, as far as its descriptor tells."""
    cluster, job = known.by_id(cluster_id), submission.JobSubmission(spec)
    settings = job.request["spec"].copy()
    settings["python"] = None  # Only the cluster knows which it has.
    placed = resources.place(settings, job.request["needs"], cluster, keys.as_person(cluster).user)
    walk = Walk(folder, inputs.ignored(spec), spec.gitignore)
    withheld, sizes = credential_files.CredentialCollector(walk.root, spec.credential_files, held), {}
    for path, found in walk:
        if stat.S_ISREG(found.st_mode) and withheld.takes(path, found.st_size):
            sizes[path] = len(withheld.files[path].content)
        elif not stat.S_ISDIR(found.st_mode):
            sizes[path] = found.st_size
    price = None
    if cluster.price_per_hour:
        unpriced = text.without_unpriced(cluster.unpriced_groups)
        price = f"{text.dollars(cluster.price_per_hour)} an hour{unpriced}. If it is stopped, this starts it."
    as_queued = job.queued(cluster, {"resources": placed["resources"], "plan": placed["plan"]}, {"files": 0, "size": 0})
    groups = {group.name: describe_group(cluster, group) for group in cluster.node_groups}
    facts = {
        "Cluster": cluster.id,
        "Group": groups[as_queued["group"]] if len(groups) > 1 else None,
        "Resources": descriptions.resources(as_queued),
        "Files": descriptions.amount({"files": len(sizes), "size": sum(sizes.values())}),
        "Sent as secrets": credential_files.named(withheld.files) or None,
        "Sweep": text.count(len(spec.grid()), "job") if spec.sweep else None,
        "The cluster's price": price,
    }
    warnings = walk.warnings()
    if left_out := sorted(set(uploaded) - sizes.keys()):
        warnings.append(f"Left out, because of `ignore`: {text.some(left_out)}.")
    if not spec.commands and not spec.roles:
        warnings.append("It has no commands, so it holds its resources until it is canceled.")
    return Plan(spec, cluster.id, folder, job.id, facts, warnings, held)


def show_in_place_of(editing: ui.element, place: ui.element, planned: Plan, picker: Picker) -> None:
    """Hide `editing`, and draw the review in `place`, with the button that creates the job."""

    def go_back() -> None:
        editing.set_visibility(True)
        place.clear()

    async def create() -> None:
        reporter = Collector()

        def queue() -> object:
            with picker.draft.in_use():
                return api.push_temporary(
                    planned.spec,
                    planned.folder,
                    planned.cluster,
                    job_id=planned.id,
                    held=planned.held,
                    reporter=reporter,
                )

        back.disable()
        if await widgets.attempt(button, queue, problems):
            button.disable()
            BOARD.refresh()
            picker.warn_on_leaving(False)
            new_warnings = [each for each in reporter.warnings if each not in planned.warnings]
            widgets.go_to_job(planned.id, new_warnings, problems)
        else:
            back.enable()

    editing.set_visibility(False)
    with place.clear(), div("panel padded stack"):
        widgets.heading("Review")
        widgets.facts(planned.facts)
        for warning in planned.warnings:
            widgets.banner(warning, "warning")
        widgets.note("As a job file:")
        ui.label(safe(tomli_w.dumps(planned.spec.settings()))).classes("code")
        problems = div("stack")
        with div("line end"):
            back = ui.button("Back", on_click=go_back, color=None).props("flat")
            button = ui.button("Create job", icon="play_arrow", on_click=create)
