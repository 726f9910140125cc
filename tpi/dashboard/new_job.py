"""The form for a new job."""

import os
import typing
from pathlib import Path

from fastapi import Request
from nicegui import ui

from tpi import text
from tpi.clusters import known
from tpi.dashboard import form, frame, picker, review, widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.widgets import div
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.jobs import descriptions, project, template
from tpi.node.slurm.priorities import PRIORITIES
from tpi.spec.job import Framework
from tpi.spec.reading import Values

FRAMEWORKS = list(typing.get_args(Framework))
_BLANK = {"outputs": ["outputs/"], "ignore": [pattern for pattern in project.IGNORE if pattern != "/outputs/"]}
_SHOWN_FILES = 12
_ANY_GROUP = {"": "Chosen by what the job asks for"}


def page(request: Request) -> None:
    def draw(clusters: list[Descriptor]) -> None:
        if clusters:
            _Form(clusters, request.query_params.get("template"))
        else:
            widgets.empty(
                "dns", "No cluster to run it on", "Run `tpi cluster create 1xH100`, or `tpi cluster connect`."
            )

    with frame.page(request, "New job"), div("narrow stack"):
        widgets.heading("New job", 1)
        widgets.live(Feed(known.all_clusters), draw)


class _Form:
    def __init__(self, clusters: list[Descriptor], wanted_template: str | None) -> None:
        self._clusters = {cluster.id: cluster for cluster in clusters}
        self._settings: Values = dict(_BLANK)  # The template's.
        self._fields: dict[str, ui.input | ui.textarea | ui.select | ui.input_chips] = {}  # By the job's key.
        with div("stack") as self._editing:
            self._draw_details()
            self._draw_code()
            self._draw_resources()
            self._problems = div("stack")
            with div("line end"):
                self._button = ui.button("Review", icon="arrow_forward", on_click=self._review)
        self._reviewing = div("stack")
        self._fill(self._settings)
        self._show_cluster()
        if wanted_template in self._template.options:
            self._template.value = wanted_template

    def _draw_details(self) -> None:
        with div("panel padded stack"):
            with div("fields"):
                self._fields["title"] = ui.input("Title")
                names = [each["id"] for each in template.list_templates()]
                self._template = ui.select(names, label="Start from a template", on_change=self._use_template)
            with div("fields"):
                self._fields["tags"] = widgets.chips("Tags")
                self._fields["framework"] = ui.select(FRAMEWORKS, label="Framework")

    def _draw_code(self) -> None:
        with div("panel padded stack"):
            widgets.heading("What it runs")
            self._picker = picker.Picker(self._uploaded, lambda: self._upload_problems)
            widgets.note(picker.ABOUT)
            self._upload_problems, self._files = div("stack"), div("line")
            for key, label, example in (
                ("commands", "Commands, one for each line", "python train.py --epochs 10"),
                ("outputs", "Outputs to keep, one pattern for each line", "checkpoints/"),
                ("env", "Environment, as NAME=value", "EPOCHS=10"),
            ):
                self._fields[key] = (
                    ui.textarea(label, placeholder=example).props("autogrow spellcheck=false").classes("mono")
                )
            self._fields["image"] = ui.input("Image", placeholder="By default, a fresh virtual environment")

    def _draw_resources(self) -> None:
        with div("panel padded stack"):
            widgets.heading("Where it runs")
            first = os.environ.get("TPI_CLUSTER_ID")
            if first not in self._clusters:
                first = next(iter(self._clusters))
            self._cluster = ui.select(list(self._clusters), label="Cluster", value=first, on_change=self._show_cluster)
            self._shape = widgets.note("")
            self._fields["group"] = self._group = ui.select(_ANY_GROUP, label="Group").props("stack-label")
            with div("fields"):
                for key, label, example in (
                    ("nodes", "Nodes", "1"),
                    ("gpus", "GPUs of each", "All"),
                    ("cpus", "CPUs of each", "The GPUs' share"),
                    ("memory", "Memory of each", "Such as 64GB"),
                ):
                    self._fields[key] = ui.input(label, placeholder=example).props("stack-label")
            with div("fields"):
                self._fields["time_limit"] = ui.input("Time limit", placeholder="Such as 12h").props("stack-label")
                priorities = {"": "The default", **{str(number): str(number) for number in reversed(PRIORITIES)}}
                priority = ui.select(priorities, label=f"Priority, {PRIORITIES[-1]} first")
                self._fields["priority"] = priority.props("stack-label")
                self._fields["retries"] = ui.input("Retries", placeholder="0").props("stack-label")
            self._fields["volumes"] = self._volumes = widgets.chips("Storage, as STORAGE:/path")
            self._storage = div("line")

    def _show_cluster(self) -> None:
        cluster, volumes = self._clusters[self._cluster.value], self._volumes
        placeholders = ", whose GPUs are placeholders" if cluster.placeholder_gpus else ""
        self._shape.text = f"It has {cluster.shape}{placeholders}."
        self._offer_groups(self._group.value or "")
        with self._storage.clear():
            widgets.note("Attached:" if cluster.mounts else "No storage is attached to it.")
            for mount in cluster.mounts:
                entry = f"{mount['id']}:/{mount['id']}"
                add = ui.button(f"{mount['id']} ({mount['path']})", icon="add", color=None).props("flat dense")
                add.on_click(lambda _, entry=entry: volumes.set_value(list({*volumes.value, entry})))

    def _offer_groups(self, chosen: str) -> None:
        """A template's group stays on the list even if the cluster lacks it, so that the review says so."""
        cluster = self._clusters[self._cluster.value]
        groups = {group.name: review.describe_group(cluster, group) for group in cluster.node_groups}
        self._group.set_options(_ANY_GROUP | ({chosen: chosen} if chosen else {}) | groups, value=chosen)
        self._group.set_visibility(len(groups) > 1 or bool(chosen))

    def _fill(self, settings: Values) -> None:
        """Fill the form in from a template. What has been typed already stays."""
        before, self._settings = form.fields_of(self._settings), settings
        for key, value in form.fields_of(settings).items():
            if not self._fields[key].value or self._fields[key].value == before[key]:
                if key == "group":
                    self._offer_groups(str(value))
                else:
                    self._fields[key].value = value

    def _load(self, file: Path) -> bool:
        try:
            self._fill(self._picker.draft.load_job(file).settings())
        except TpiError as error:
            with self._upload_problems:
                widgets.banner(str(error), "warning")
            return False
        return True

    def _use_template(self) -> None:
        self._load(template.find(self._template.value))
        frame.keep_in_address("/new", template=self._template.value)

    def _uploaded(self) -> None:
        files = project.job_files(self._picker.draft.folder)
        if len(files) == 1 and not self._fields["commands"].value and self._load(files[0]):
            with self._upload_problems:
                widgets.banner(f"The form has been filled in from {files[0].name}.", "info")
        self._show_files()

    def _show_files(self) -> None:
        draft = self._picker.draft

        def remove(*paths: str) -> None:
            for path in paths:
                draft.remove(path)
            self._show_files()

        self._picker.warn_on_leaving(bool(draft.sizes))
        with self._files.clear():
            for path in sorted(draft.sizes)[:_SHOWN_FILES]:
                chip = ui.chip(safe(path), removable=True, color=None).props("dense outline square")
                chip.on_value_change(lambda _, path=path: remove(path))
            if draft.sizes:
                unlisted = len(draft.sizes) - _SHOWN_FILES
                more = f"and {text.count(unlisted, 'more file')}: " if unlisted > 0 else ""
                widgets.note(more + descriptions.amount({"files": len(draft.sizes), "size": sum(draft.sizes.values())}))
                ui.button("Remove all", on_click=lambda: remove(*draft.sizes), color=None).props("flat dense")

    async def _review(self) -> None:
        typed = {key: field.value for key, field in self._fields.items()}

        def plan() -> review.Plan:
            self._picker.require_idle()
            draft = self._picker.draft
            spec = form.spec_of(typed, self._settings)
            return review.plan(spec, self._cluster.value, draft.folder, draft.sizes, draft.secret_files)

        if planned := await widgets.attempt(self._button, plan, self._problems):
            review.show_in_place_of(self._editing, self._reviewing, planned, self._picker)
