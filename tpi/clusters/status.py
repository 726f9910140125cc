"""Clusters as `tpi cluster list` and `info` show them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tpi import providers, text
from tpi.clusters import known, orphans, pending_teardowns, permissions, stack_lookup, stop_reason
from tpi.errors import NoCredentials, NotFound, TpiError
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import TRAITS
from tpi.formats.resource_types import ClusterIdentity
from tpi.providers.machines import Census
from tpi.remote import keys, session, ssh
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import StackFile
from tpi.text import timestamp
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

PENDING, CONFIGURING, RUNNING = "PENDING", "CONFIGURING", "RUNNING"
STOPPED, DESTROYED, FAILED = "STOPPED", "DESTROYED", "FAILED"

Cluster = dict[str, Any]


def list_clusters(workspace: Workspace, *, everyone: bool = True, ask_slurm: bool = False) -> list[Cluster]:
    """Each that has a stack file or a stack, or was connected to. Without `everyone`, those that a held key opens.

    Slurm is always asked where the provider cannot tell whether a node is running.
    """
    found, census, held = stacks.read(workspace), dict[str, Census](), keys.held()
    deployed = {name: cluster for name, stack in found.items() if (cluster := stack.descriptor())}
    known.replace(workspace, list(deployed.values()))
    pairs = [
        (describe(workspace, stack, census), deployed.get(stack.name))
        for stack in stacks.of_kind(workspace, found, "cluster")
        if everyone or stack.name not in deployed or keys.opens(held, deployed[stack.name])
    ]
    own = {cluster.uuid for cluster in deployed.values()}
    pairs += [(_describe_connected(cluster), cluster) for cluster in known.connected() if cluster.uuid not in own]
    with ThreadPoolExecutor(16) as pool:
        asked = [pair for pair in pairs if ask_slurm or not _is_on_this_machine(pair[0]) or not pair[0]["stack_file"]]
        list(pool.map(lambda pair: _add_slurms_view(*pair), asked))
    return [shown for shown, _ in pairs]


def _is_on_this_machine(cluster: Cluster) -> bool:
    return cluster["provider"] in TRAITS and TRAITS[cluster["provider"]].on_this_machine


def find_stack(workspace: Workspace, cluster_id: str) -> Stack:
    return stack_lookup.find(workspace, cluster_id, "cluster")


def require_up(workspace: Workspace, cluster_id: str, *, to: str | None = None) -> Descriptor:
    """`to` is what this person is about to do that takes an operator, such as "stop it"."""
    stack = find_stack(workspace, cluster_id)
    if to:
        permissions.require_operator(stack, to)
    if not stack.is_whole or not (cluster := stack.descriptor()):
        orphans.refuse_to_pass_over(describe(workspace, stack))
        raise TpiError(f"Cluster '{cluster_id}' is not up. `tpi cluster create --name {cluster_id}` brings it up.")
    return cluster


def info(workspace: Workspace, cluster_id: str) -> Cluster:
    try:
        stack = find_stack(workspace, cluster_id)
        shown, cluster = describe(workspace, stack), stack.descriptor()
    except NotFound:
        if not (cluster := next((each for each in known.connected() if each.id == cluster_id), None)):
            raise
        shown = _describe_connected(cluster)
    _add_slurms_view(shown, cluster)
    return shown


def _spending(spending: dict[str, Any], archive: Any) -> Cluster:
    settings = {key: spending.get(key) for key in ("idle_stop", "gpu_idle_limit", "budget")}
    return {
        **settings,
        "archive": archive,
        "stops_at": None,
        "teardown_after": [],
        "stopped_itself": None,
        "still_billing": None,
    }


def _backup(bucket: str | None, schedule: dict[str, Any]) -> dict[str, Any] | None:
    """A cluster that answers adds `last`, `running`, `error` and `overdue`."""
    return {"bucket": bucket, **schedule} if bucket else None


def _from_descriptor(cluster: Descriptor) -> Cluster:
    return {
        "provider": cluster.provider,
        "instance_type": cluster.instance_type,
        "workers": len(cluster.workers),
        "placeholder_gpus": cluster.placeholder_gpus,
        "price_per_hour": cluster.price_per_hour,
        **_spending(cluster.spending, cluster.archive and cluster.archive["id"]),
        "backup": _backup(cluster.backup["id"] if cluster.backup else None, cluster.backup_schedule),
        "users": sorted(cluster.users),
        "storage": [{"id": m["id"], "mount": m["path"], "read_only": m["read_only"]} for m in cluster.mounts],
        "nodes": [vars(node) for node in cluster.nodes],
    }


def _from_spec(cluster_id: str, spec: ClusterSpec | None) -> Cluster:
    attached = spec.attachments() if spec else {}
    return {
        "provider": spec and spec.provider,
        "instance_type": spec and spec.instance_type,
        "workers": spec and len(spec.workers(cluster_id)),
        "placeholder_gpus": bool(spec and spec.traits.on_this_machine),
        "price_per_hour": providers.get(spec.provider).pricing.nodes_per_hour(spec) if spec else None,
        **_spending(spec.spending() if spec else {}, spec.archive if spec else None),
        "backup": _backup(spec.backup, spec.backup_schedule()) if spec else None,
        "users": sorted(spec.users if spec else ()),
        "storage": [{"id": storage, "mount": None, "read_only": read_only} for storage, read_only in attached.items()],
        "nodes": [{"name": name} for name in spec.node_names(cluster_id)] if spec else [],
    }


def _describe_connected(cluster: Descriptor) -> Cluster:
    shown = _from_descriptor(cluster)
    return {
        "id": cluster.id,
        "status": RUNNING,
        "reason": None,
        "name": cluster.id,
        "uuid": cluster.uuid,
        **shown,
        "deletion_protection": None,
        "nodes": [{"status": RUNNING, **node} for node in shown["nodes"]],
        "stack_file": None,
    }


def describe(workspace: Workspace, stack: Stack, census: dict[str, Census] | None = None) -> Cluster:
    """What is deployed, where anything is; else what the stack file asks for."""
    path, spec, problems = workspace.stack_file(stack.name), None, []
    try:
        if not path.exists():
            raise TpiError(f"{path} is missing")
        spec = StackFile(path).cluster(as_stored=True)
    except TpiError as error:
        problems.append(str(error))

    identity, cluster, running = stack.output(resource_types.IDENTITY), stack.descriptor(), None
    shown = _from_descriptor(cluster) if cluster else _from_spec(stack.name, spec)
    names = [node["name"] for node in shown["nodes"]]
    if identity:
        try:
            running = _running(identity, names, census)
        except NoCredentials as error:  # Slurm is asked instead.
            running = dict.fromkeys(names, True)
            problems.append(str(error))
        except TpiError as error:
            problems.append(str(error))
    status, reason = decide(stack, names, running, sleeps=bool(cluster and cluster.sleeps))
    # Reading takes a moment for each cluster, so a list spares itself those that were only ever ordered to stop.
    worth_asking = cluster and (census is None or cluster.archive or cluster.spending)
    if cluster and worth_asking and status == STOPPED and (said := stop_reason.read(cluster)):
        reason, shown["stopped_itself"] = stop_reason.explain(cluster, said), said
        if said["why"] == "teardown":
            shown["still_billing"] = still_billing(stack)
            pending_teardowns.watch(cluster, workspace)

    def node_status(name: str) -> str:
        if not stack.is_whole or (stack.updating and status == CONFIGURING):
            return status
        return {True: RUNNING, False: STOPPED, None: FAILED}[(running or {}).get(name)]

    described = {
        "id": stack.name,
        "status": status,
        "reason": "; ".join(filter(None, [reason, *problems])) or None,
        "name": (spec and spec.name) or stack.name,
        "uuid": identity.get("uuid"),
        **shown,
        "deletion_protection": stack.is_protected if stack.is_whole else bool(spec and spec.deletion_protection),
        "nodes": [{"name": node["name"], "status": node_status(node["name"]), **node} for node in shown["nodes"]],
        "stack_file": str(path),
    }
    return orphans.amend(workspace, stack, spec, described)


def _running(identity: ClusterIdentity, nodes: list[str], censuses: dict[str, Census] | None) -> dict[str, bool]:
    """A list of clusters shares one census for each provider."""
    census = providers.get(identity["provider"]).census()
    if censuses is not None:
        census = censuses.setdefault(identity["provider"], census)
    return census.running(identity["uuid"], identity["site"], nodes)


def still_billing(stack: Stack) -> list[str]:
    """What a cluster that has torn itself down has left."""
    return list(providers.get(stack.identity["provider"]).pricing.left_by_teardown(stack))


def decide(
    stack: Stack, nodes: list[str], running: dict[str, bool] | None, sleeps: bool = False
) -> tuple[str, str | None]:
    """The status and the reason for it."""
    if unfinished := stacks.phase(stack, resource_types.IDENTITY):
        return unfinished
    if stack.updating and stack.pending:
        return CONFIGURING, None
    if running is None:
        return FAILED, None
    if missing := [name for name in nodes if name not in running]:
        return FAILED, f"{text.some(missing)} no longer exists. `tpi cluster replace {missing[0]}` makes it again"
    stopped = [name for name in nodes if not running[name]]
    if len(stopped) == len(nodes):
        return STOPPED, None
    if stopped and not (sleeps and running[nodes[0]]):
        return FAILED, f"{text.some(stopped)} is not running. `tpi cluster start {stack.name}` starts it"
    if behind := missed(stack):
        remedy = f"Once it is back, run `tpi cluster start {stack.name}`"
        return FAILED, f"the last update did not reach {text.some(behind)}, which takes no job. {remedy}"
    if any(item.get("initErrors") for item in stack.resources):
        return FAILED, "the last update failed. `pulumi up` tries again"
    if behind := stack.output(resource_types.IDENTITY)["behind"]:
        return (
            CONFIGURING,
            f"{text.some(behind)} wait for a new image, driver or pod: `tpi cluster edit {stack.name} --wait`",
        )
    if is_behind(stack):
        return CONFIGURING, f"nodes were stopped during an update, and wait for `tpi cluster start {stack.name}`"
    return RUNNING, None


def missed(stack: Stack) -> list[str]:
    """The workers that the last update could not reach."""
    return list(stack.output(resource_types.CLUSTER_CONFIG).get("missed") or ())


def is_behind(stack: Stack) -> bool:
    configs = stack.outputs(resource_types.NODE_CONFIG) + stack.outputs(resource_types.CLUSTER_CONFIG)
    return not all(config["applied"] for config in configs) or bool(stack.output(resource_types.IDENTITY).get("behind"))


# Of a worker that Slurm does not list.
FORGOTTEN = {"state": "unknown", "reason": None, **dict.fromkeys(("responding", "drained", "asleep", "waking"), False)}


def has_failed(state: dict[str, Any]) -> bool:
    """Of a node as Slurm sees it."""
    if state.get("asleep") or state.get("waking"):
        return False
    return not state["responding"] or state["state"] in ("down", "fail", "failing", "inval", "unknown")


def _add_slurms_view(shown: Cluster, cluster: Descriptor | None) -> None:
    """Each worker gets `slurm`: its state, and the reason if it is drained or down."""
    if not cluster or shown["nodes"][0]["status"] != RUNNING or not keys.opens(keys.held(), cluster):
        return
    try:
        reply, trouble = session.call(ssh.Route(cluster, keys.as_person(cluster)), "nodes"), None
        states, orders = reply["nodes"], reply["orders"]
        shown["backup"] = shown["backup"] and shown["backup"] | (reply.get("backup") or {})
        shown["stops_at"] = timestamp(orders["stop"] and orders["stop"]["at"])
        shown["teardown_after"] = list(dict.fromkeys(order["job"] for order in orders["teardown"]))
    except TpiError as error:
        states, trouble = {}, str(error).partition(" See whether")[0].rstrip(".")
        shown["nodes"][0]["status"] = FAILED
    for node in shown["nodes"]:
        if state := states.get(node["name"], FORGOTTEN if node["worker"] and not trouble else None):
            node["slurm"] = state
            if (node["status"] == RUNNING or cluster.sleeps) and has_failed(state):
                node["status"] = FAILED
            elif state["asleep"] and not shown["stack_file"]:
                node["status"] = STOPPED
    if shown["status"] == RUNNING and (failed := [n["name"] for n in shown["nodes"] if n["status"] == FAILED]):
        cause = trouble or f"Slurm has lost {text.some(failed)}"
        shown |= {"status": FAILED, "reason": "; ".join(filter(None, [cause, shown["reason"]]))}
