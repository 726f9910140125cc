"""The client's part in a job that takes files from other jobs, through `inputs` or by resuming one."""

import os
import re
from pathlib import Path

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats.job_inputs import CHECK_SOURCES, SourcesRequest
from tpi.formats.job_verbs import PushRequest
from tpi.formats.wire import NotUnderstood
from tpi.jobs import index
from tpi.jobs.client import cluster_of
from tpi.jobs.submission import UPDATE
from tpi.remote import session, ssh
from tpi.spec.job import JobSpec


def _sources(inputs: dict[str, str]) -> dict[str, str]:
    """The job or sweep of each path."""
    return {path: reference.partition("/")[0] for path, reference in inputs.items()}


def default_cluster(spec: JobSpec) -> str | None:
    """Where a job goes that has inputs and is given no cluster: no other cluster has them."""
    if not spec.inputs or os.environ.get("TPI_CLUSTER_ID"):
        return None
    path, source = next(iter(_sources(spec.inputs).items()))
    try:
        cluster = cluster_of(source)
    except NotFound as error:
        raise BadInput(f"inputs: {text.path(path)}: {error}") from None
    if "archived_for" in cluster.site:
        raise BadInput(f"inputs: {text.path(path)}: {source} is only in an archive. {_by_hand(source, path)}")
    return cluster.id


def _by_hand(source: str, path: str) -> str:
    return (
        f"To push its outputs with the project, run `tpi job pull {source} --to {text.path(path)}` and drop the input."
    )


def ignored(spec: JobSpec) -> list[str]:
    """The job's `ignore`, and the paths of its inputs, to which people will have pulled the same outputs."""
    return [*spec.ignore, *("/" + re.sub(r"([*?\[ ])", r"\\\1", path) for path in spec.inputs)]


def add_order(route: ssh.Route, push: PushRequest, root: Path | None = None, *, resume: bool = False) -> list[str]:
    """Ask the cluster where the job's files are to come from, and add that to the push. Gives warnings.

    `root` is the folder that is being pushed.
    """
    inputs = push["spec"].get("inputs", {})
    if not inputs and not resume:
        return []
    request = SourcesRequest(
        id=push["id"], spec=push["spec"], members=push.get("members", []), rerun_of=push.get("rerun_of"), resume=resume
    )
    try:
        reply = session.ask(route, CHECK_SOURCES, request)
    except NotUnderstood:
        what = "--resume" if resume else "`inputs`"
        raise TpiError(f"'{route.cluster.id}' was set up by an earlier tpi, which has no {what}. {UPDATE}") from None
    except NotFound as error:
        for path, source in _sources(inputs).items():
            if source in str(error) and (pushed := index.find(source)) and pushed.uuid != route.cluster.uuid:
                raise BadInput(
                    f"inputs: {text.path(path)}: {source} was pushed to '{pushed.cluster}', and a job's inputs come "
                    f"from its own cluster, '{route.cluster.id}'. {_by_hand(source, path)}"
                ) from None
        raise BadInput(str(error)) from None
    push["order"], warnings = reply["order"], reply["warnings"]
    if root and (present := [text.path(path) for path in inputs if os.path.lexists(root / path)]):
        warnings.append(f"Not sent from the project, since an input takes its place: {text.some(present)}.")
    return warnings
