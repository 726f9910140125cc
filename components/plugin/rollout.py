"""What must hold on a running cluster before an edit touches it. A refusal here has changed nothing."""

import os
from pathlib import Path

from tpi import providers, text
from tpi.clusters import activity, known, pending_uploads
from tpi.components.plugin import rehearsal
from tpi.components.plugin.kind import Values
from tpi.errors import Refused, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.workspace.folder import Workspace


def disturbed(state: Values, inputs: Values) -> tuple[list[str], list[str]]:
    """The nodes that go or change their hardware, and those that need another image, driver or pod."""
    going = [name for name, node in state["nodes"].items() if inputs["nodes"].get(name) != node]
    outdated = [n for n, has in state["installed"].items() if n in inputs["nodes"] and has != inputs["software"]]
    return going, outdated


def prepare(state: Values, inputs: Values, *, dry_run: bool = False) -> list[str]:
    """Drain the nodes that the edit disturbs, and give those that must keep their software for now.

    Draining comes before looking for jobs, so that none starts in between. ClusterConfig resumes the nodes.
    A plan calls this with `dry_run`, which makes the same checks, and neither drains nor builds.
    """
    going, outdated = disturbed(state, inputs)
    detached = [mount for storage, mount in state["mounts"].items() if inputs["mounts"].get(storage) != mount]
    provider = providers.get(state["provider"]).machines(state["uuid"], state["site"])
    traits = providers.get(state["provider"]).traits
    running = provider.running(list(state["nodes"]))
    if inputs["nodes"].keys() - state["nodes"].keys() and running.get(state["login"]) is False:
        raise Refused(f"nodes: '{state['cluster']}' is stopped. Start it before adding nodes.")
    renting = traits.billed and any(name in inputs["nodes"] for name in going)
    agreed = os.environ.get(activity.MAY_START) == state["cluster"]
    if renting and running.get(state["login"]) is False and not agreed and _descriptor(state["uuid"]):
        raise Refused(
            f"'{state['cluster']}' is stopped, and this would rent machines for it. "
            f"`tpi cluster edit {state['cluster']} … --start` does that, and starts it."
        )
    if running.get(state["login"]) and rehearsal.is_due(state, inputs) and (cluster := _descriptor(state["uuid"])):
        rehearsal.require_acceptable(cluster, state, inputs)
    if outdated and not dry_run:
        provider.prepare(inputs["software"])

    busy: set[str] = set()
    unmounts_a_bucket = any(mount["type"] == "object" for mount in detached)
    if (
        (going or unmounts_a_bucket)
        and running.get(state["login"]) is False
        and (cluster := _descriptor(state["uuid"]))
    ):
        pending_uploads.require_sent(cluster)
    if (going or outdated or detached) and running.get(state["login"]) and (cluster := _descriptor(state["uuid"])):
        activity.refuse_if_in_use(cluster, detached, [name for name, on in running.items() if on and name not in going])
        if unmounts_a_bucket:
            pending_uploads.require_sent(cluster, [name for name, on in running.items() if not on])
        if going or outdated:
            drained = []
            if not dry_run:
                drained = activity.ask(cluster, "drain", nodes=going + outdated, reason=activity.FOR_UPDATE)["drained"]
            jobs = activity.jobs(cluster)
            retyped = any(
                node["type"] != inputs["nodes"].get(name, node)["type"] for name, node in state["nodes"].items()
            )
            busy = {node for job in jobs for node in job["nodes"]}
            try:
                activity.refuse_to_disturb(cluster, jobs, going, retyped)
                pending_uploads.require_sent(cluster, going + [n for n in outdated if running.get(n) and n not in busy])
            except TpiError:
                if drained:
                    activity.ask(cluster, "resume", nodes=drained, reason=activity.FOR_UPDATE)
                raise
    elif traits.ephemeral_nodes and (going or outdated) and _descriptor(state["uuid"]):
        busy = {name for name, on in running.items() if on}  # Jobs run on while the login node's pod is down.
        if harmed := busy.intersection(going):
            raise Refused(
                f"{state['login']} is not running, so tpi cannot tell whether {text.some(sorted(harmed))} have jobs. "
                f"Mend or start it first, or run `tpi cluster stop {state['cluster']}`."
            )
    if not traits.ephemeral_nodes:  # There, a stopped node changes without being started.
        busy |= {name for name, on in running.items() if not on}
    return sorted(busy.intersection(outdated))


def _descriptor(uuid: str) -> Descriptor | None:
    """None before the first update has finished."""
    if workspace := Workspace.around(Path.cwd()):
        known.refreshed(workspace)
    return known.by_uuid(uuid)
