"""Running a job again, and editing one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpi.errors import BadInput, Unreachable
from tpi.jobs import credential_files, index
from tpi.jobs.client import Job, ask_about, cluster_of, route_to
from tpi.jobs.progress import Reporter
from tpi.jobs.submission import UPDATE, Order
from tpi.node.jobs import job_secrets
from tpi.remote import session, ssh
from tpi.spec.job import JobSpec
from tpi.spec.reading import validate

EDITABLE = ("title", "tags", "priority", "framework")


def spec_of(job: str) -> JobSpec:
    """Keys that only a later tpi knows are an error, since the job would not be the same without them."""
    return validate(JobSpec, ask_about(job, "settings")["spec"], f"Job {job}")


def as_its_owner(job: str) -> ssh.Route:
    """Raises unless the job is this person's. Not even an admin runs another's code, with their own secrets."""
    route = route_to(cluster_of(job))
    session.retrying(lambda: session.call(route, "info", id=job))
    return route


def rerun(
    job: str,
    overrides: Mapping[str, Any] = {},
    *,
    credentials_from: Path | None = None,
    reporter: Reporter | None = None,
) -> Job:
    """Queue one of this person's jobs or sweeps anew, from its snapshot. It waits for no job that the first did.

    Its credential files are taken anew, by default from the folder that it was pushed from.
    """
    if credentials_from and not credentials_from.is_dir():
        raise BadInput(f"--credentials-from {credentials_from}: not a folder.")
    route, pushed, reporter = as_its_owner(job), index.find(job), reporter or Reporter()
    cluster, folder, accepted = route.cluster, pushed.folder if pushed else None, False
    settings = ask_about(job, "settings", for_rerun=True)
    spec = validate(JobSpec, settings["spec"], f"Job {job}")
    order = Order(spec.overridden({"after": [], **overrides}), rerun_of=job)
    files = _credentials_for(job, settings, credentials_from or folder, reporter)
    order.request["credential_files"] = job_secrets.encode(files)

    def attempt() -> Job:
        nonlocal accepted
        with session.start(route, "push", order.request) as conversation:
            placed, accepted = conversation.receive()[0], True
            order.remember(cluster, folder)
            upload = conversation.receive()[0]["upload"]
        for warning in order.warnings(cluster, placed):
            reporter.warn(warning)
        if not placed.get("guards_secrets"):
            _warn_of_kept(route, job, reporter)
        return order.queued(cluster, placed, upload, settings.get("credential_files", ()))

    try:
        return session.retrying(attempt)
    except Unreachable as error:
        raise order.uncertain(error) if accepted else error from None


def _credentials_for(
    job: str, settings: Mapping[str, Any], folder: Path | None, reporter: Reporter
) -> dict[str, job_secrets.File]:
    files = credential_files.taken_anew(folder, paths := settings.get("credential_files", ()))
    if lacking := credential_files.named(set(paths) - files.keys()):
        if not settings["has_copies"]:
            raise BadInput(
                f"{job} cannot run again without {lacking}. Credentials are not kept with a job, and "
                f"{credential_files.why_lacking(folder)}. Use `tpi job rerun {job} --credentials-from DIR`."
            )
        reporter.warn(f"Using the copy that an earlier tpi kept of {lacking}: {credential_files.why_lacking(folder)}.")
    if files:
        reporter.note(f"Sending as secrets, taken anew from {folder}: {credential_files.named(files)}.")
    return files


def _warn_of_kept(route: ssh.Route, job: str, reporter: Reporter) -> None:
    if kept := credential_files.in_listing(route, job, session.call(route, "source", id=job, paths=[])):
        reporter.warn(
            f"'{route.cluster.id}' was set up by an earlier tpi, so the new job has the first one's "
            f"{credential_files.named(kept)}, and keeps that as the first does. {UPDATE}"
        )


def edit(job: str, changes: Mapping[str, Any]) -> Job:
    """The priority and the framework can change only while the job is pending."""
    if not changes or changes.keys() - set(EDITABLE):
        raise BadInput(f"Say what to change, of: {', '.join(EDITABLE)}.")
    edited = spec_of(job).overridden(changes).model_dump()
    found: Job = ask_about(job, "edit", changes={key: edited[key] for key in changes})["job"]
    return found
