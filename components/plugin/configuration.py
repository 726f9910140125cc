"""Node configuration as resources, so that plain `pulumi up` yields a working cluster.

A stopped node is never started. It is put on hold, and its resource stays unfinished until an update finds
it running. Only a worker that is asleep can catch up by itself, and only on accounts, storage and packages.
The output `applied` is empty until then; afterwards it is a digest of what was applied.

A worker that should be there and is not reached stays unfinished too, and is kept out (`node.missed`). To fail here
would keep the engine from updating the others, so it is the guard, which comes last, that fails the update.
"""

import abc
import hashlib
import json
from dataclasses import replace
from pathlib import Path

from tpi import __version__, providers
from tpi.clusters import activity, known, readiness, self_stop
from tpi.components.plugin.batch import Batcher
from tpi.components.plugin.kind import Kind, Values
from tpi.components.plugin.storage import keys_of_cluster
from tpi.deploys import launch, revision
from tpi.deploys.settings import NodeSettings, Options
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage
from tpi.formats.unknowns import UNKNOWN
from tpi.providers.discovery import Found
from tpi.remote.keys import as_admin
from tpi.workspace import recorded
from tpi.workspace.folder import PROJECT_FILE, Workspace

BATCH_WINDOW = 0.3
_NO_DRIFT: Values = {"drift": [], "left": [], "unchecked": ""}


def _digest(inputs: Values) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def _require(node: str, running: dict[str, bool]) -> bool:
    if node not in running:
        raise TpiError(f"Node {node} no longer exists. `pulumi up --refresh` makes it again.")
    return running[node]


def _root() -> Path:
    return next(
        (folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / PROJECT_FILE).exists()), Path.cwd()
    )


def _options(inputs: Values) -> Options:
    """What only this machine knows is added here, and so is no input. Nodes keep the keys that this person lacks."""
    keys = {mount["uuid"]: keys_of_cluster(json.dumps(mount), inputs["uuid"]) for mount in inputs["mounts"]}
    return Options(
        **inputs["options"],
        deploys=[deploy["path"] for deploy in inputs["deploys"]],
        root=str(_root()),
        repair=inputs.get("repair", False),
        storage_keys={uuid: found for uuid, found in keys.items() if found is not None},
    )


class _Configuration(Kind):
    after_failure = {"applied": ""}

    def unfinished(self, state: Values) -> bool:
        return not state["applied"]

    def foresee(self, state: Values, inputs: Values) -> Values:
        return {"applied": UNKNOWN}

    def refresh(self, state: Values) -> Values:
        """Drift makes it unfinished, so that the update that follows repairs it. What is `left` no update repairs."""
        if not state["applied"]:
            return {}
        try:
            found = self._check(state)
        except TpiError as error:
            found = _NO_DRIFT | {"unchecked": str(error)}
        found["unchecked"] = found["unchecked"] or ""
        return found | ({"applied": ""} if found["drift"] else {})

    @abc.abstractmethod
    def _check(self, state: Values) -> Values: ...


def _settings(inputs: Values) -> NodeSettings:
    path = [Node(**node) for node in (inputs.get("via"), inputs["node"]) if node]
    shared = {key: inputs[key] for key in ("site", "admins", "users", "mounts", "placeholder_gpus")}
    view = Descriptor(inputs["cluster"], inputs["uuid"], inputs["provider"], path, **shared)
    return NodeSettings(view, path[-1], _options(inputs))


def _path_to(values: Values) -> list[str]:
    """The login node, and then this node if it is another."""
    return [node["name"] for node in (values.get("via"), values["node"]) if node]


def _powered(values: Values) -> list[bool]:
    names = _path_to(values)
    running = providers.get(values["provider"]).machines(values["uuid"], values["site"]).running(names)
    return [_require(name, running) for name in names]


def _cluster_of(inputs: Values) -> Descriptor | None:
    return known.by_uuid(inputs["uuid"]) or recorded.earlier(inputs["cluster"]).descriptor()


def _can_catch_up(state: Values, inputs: Values) -> bool:
    def fixed(values: Values) -> Values:
        kept = {key: values.get(key) for key in inputs.keys() - {"admins", "users", "mounts"}}
        return kept | {"options": values["options"] | {"packages": None}}

    cluster = _cluster_of(inputs)
    return bool(state.get("applied") and cluster and cluster.sleeps) and fixed(state) == fixed(inputs)


class NodeConfig(_Configuration):
    replaceable = True

    def __init__(self) -> None:
        self._batcher = Batcher(launch.configure_nodes, BATCH_WINDOW)
        self._for_sleeping = Batcher(launch.leave_for_sleeping, BATCH_WINDOW)
        self._for_unreached = Batcher(launch.leave_for_unreached, BATCH_WINDOW)
        self._checker = Batcher(launch.check_nodes, BATCH_WINDOW)

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["node"]["name"], self.update({}, inputs)

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        """Unfinished, so that a node that is out of reach does not keep its cluster from being adopted."""
        return inputs["node"]["name"], {"applied": ""}

    def update(self, state: Values, inputs: Values) -> Values:
        batcher, powered, name = self._batcher, _powered(inputs), inputs["node"]["name"]
        if not all(powered):
            as_admin(_settings(inputs).cluster)  # No sshd is there to refuse someone who is none.
            providers.get(inputs["provider"]).machines(inputs["uuid"], inputs["site"]).hold(name)
            cluster = _cluster_of(inputs) if state and powered == [True, False] else None
            if cluster and self_stop.is_off_by_a_fault(cluster, name):
                return self._keep_out(inputs, f"{name} is not running. `tpi cluster start {cluster.id}` starts it.")
            if not cluster or not _can_catch_up(state, inputs):
                return {"applied": "", "unreached": ""}
            batcher = self._for_sleeping
        if error := batcher.submit(_settings(inputs | {"repair": bool(state.get("drift"))})):
            cluster = _cluster_of(inputs) if state and all(powered) else None
            silent = [name] if isinstance(error, Unreachable) else []
            if cluster and self_stop.has_switched_off(cluster, _path_to(inputs), silent):
                return self.update(state, inputs)
            if cluster and silent and inputs.get("via"):
                return self._keep_out(inputs, str(error))
            raise error
        return {"applied": _digest(inputs), "unreached": "", **_NO_DRIFT}

    def _keep_out(self, inputs: Values, why: str) -> Values:
        settings = _settings(inputs)
        if error := self._for_unreached.submit(replace(settings, options=replace(settings.options, unreached=why))):
            raise error
        return {"applied": "", "unreached": why}

    def _check(self, state: Values) -> Values:
        if not all(_powered(state)):
            raise TpiError("it is stopped")
        if state["revision"] != revision.current():
            raise TpiError("another version of tpi configured it")
        # A deploy that has been edited since is due to run anyway, and would pass for drift.
        names = [deploy["path"] for deploy in state["deploys"] if (_root() / deploy["path"]).is_file()]
        same = [
            deploy
            for deploy in revision.of_team(revision.team_files(_root(), names), names)
            if deploy in state["deploys"]
        ]
        return self._checker.submit(_settings(state | {"deploys": same}))


class ClusterConfig(_Configuration):
    """Slurm's settings and the descriptor, which all nodes read from the state volume."""

    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["descriptor"]["uuid"], self.update({}, inputs)

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        return found.uuid, {"applied": ""}

    def unfinished(self, state: Values) -> bool:
        return super().unfinished(state) or bool(state.get("exposed"))

    def foresee(self, state: Values, inputs: Values) -> Values:
        return super().foresee(state, inputs) | {"exposed": UNKNOWN}

    def update(self, state: Values, inputs: Values) -> Values:
        old, new = (Descriptor.from_json(side["descriptor"]) for side in (state or inputs, inputs))
        exposed = _end_shared_keys(old, new)
        return self._update(state, inputs) | {"exposed": exposed}

    def _update(self, state: Values, inputs: Values) -> Values:
        cluster = Descriptor.from_json(inputs["descriptor"])
        provider = providers.machines_of(cluster)
        running = provider.running([node.name for node in cluster.nodes])
        ready = [n.name for n in cluster.nodes if _require(n.name, running) and inputs["configured"][n.name]]
        if cluster.login.name not in ready:
            as_admin(cluster)
            for node in cluster.nodes:
                provider.hold(node.name)
            known.save(cluster, Workspace.around(Path.cwd()))
            return {"applied": "", "missed": {}}

        try:
            missed = self._apply(cluster, ready, state, inputs)
        except TpiError:
            # A worker may fall asleep at any moment, and a new budget may be spent as soon as it is published.
            if (state or cluster.sleeps) and self_stop.has_switched_off(cluster, ready):
                return self._update(state, inputs)
            raise
        known.save(cluster, Workspace.around(Path.cwd()))
        return {"applied": "" if missed else _digest(inputs), "missed": missed, **_NO_DRIFT}

    @staticmethod
    def _apply(cluster: Descriptor, ready: list[str], state: Values, inputs: Values) -> dict[str, str]:
        """Gives the workers that have missed this update or an earlier one, each with the reason."""
        if state and state["applied"]:
            _refuse_to_disturb_jobs(Descriptor.from_json(state["descriptor"]), cluster)
        lost = launch.configure_cluster(cluster, ready, _cluster_options(cluster, inputs, bool(state.get("drift"))))
        if lost and (not state or self_stop.has_switched_off(cluster, ready, lost)):
            raise TpiError("\n".join(lost.values()))
        missed: dict[str, str] = activity.ask(cluster, "missed", nodes=lost)["missed"] if state else {}
        providers.machines_of(cluster).serve_wakes(cluster)
        # Slurm must not wake a worker that is on hold, which would bill and take no job.
        if cluster.sleeps and (held := [node.name for node in cluster.workers if not inputs["configured"][node.name]]):
            activity.ask(cluster, "drain", nodes=held, reason=activity.BEHIND)
        if not all(state.get("configured", {}).values()):
            activity.ask(cluster, "resume", nodes=ready, reason=activity.BEHIND)
        resumed = list(state.get("missed", ()))
        if inputs["rollouts"]:
            done = sorted({name for name, applied in inputs["configured"].items() if applied} - {*inputs["behind"]})
            resumed += activity.ask(cluster, "resume", nodes=done, reason=activity.FOR_UPDATE)["resumed"]
        if back := [name for name in resumed if name in ready and name not in missed]:
            readiness.await_workers(cluster, back)
        return missed

    def _check(self, state: Values) -> Values:
        cluster = Descriptor.from_json(state["descriptor"])
        running = providers.machines_of(cluster).running([node.name for node in cluster.nodes])
        if not running.get(cluster.login.name):
            raise TpiError("it is stopped")
        if cluster.tpi_version != __version__:
            raise TpiError("another version of tpi configured it")
        nodes = [node.name for node in cluster.nodes if running.get(node.name) and state["configured"][node.name]]
        found = dict(zip(nodes, launch.check_cluster(cluster, nodes, _cluster_options(cluster, state)), strict=True))
        both = {
            key: [f"{node}: {item}" for node, its in found.items() for item in its[key]] for key in ("drift", "left")
        }
        return both | {"unchecked": next(filter(None, (its["unchecked"] for its in found.values())), None)}

    def exists(self, state: Values) -> bool:
        known.save(Descriptor.from_json(state["descriptor"]), Workspace.around(Path.cwd()))
        return True

    def delete(self, state: Values) -> None:
        known.forget(state["descriptor"]["uuid"])


def _end_shared_keys(old: Descriptor, new: Descriptor) -> list[str]:
    """Gives the buckets to which someone who has left still has such a key."""
    someone_left = bool(old.users.keys() - new.users.keys())
    buckets = [*((each, someone_left) for each in old.mounts), *((each, False) for each in new.private_buckets)]
    return [
        bucket["id"]
        for bucket, left in buckets
        if providers.backing_of(Storage.from_json(bucket)).end_shared_key(someone_left=left)
    ]


def _cluster_options(cluster: Descriptor, values: Values, repair: bool = False) -> Options:
    from tpi.spec import monitoring

    keys = {bucket["uuid"]: keys_of_cluster(json.dumps(bucket), cluster.uuid) for bucket in cluster.private_buckets}
    held = {uuid: found for uuid, found in keys.items() if found is not None}
    webhook = values.get("webhook") and monitoring.address_of(values["webhook"])
    return Options(slurm=values["slurm"], storage_keys=held, webhook=webhook, repair=repair)


def _refuse_to_disturb_jobs(old: Descriptor, new: Descriptor) -> None:
    def shapes(cluster: Descriptor) -> set[tuple[object, ...]]:
        return {(node.name, node.cpus, node.memory_mb, node.gpus, node.gpu_model) for node in cluster.workers}

    # `rollout` has refused already, unless this machine has never seen the cluster.
    if going := [str(shape[0]) for shape in shapes(old) - shapes(new)]:
        activity.refuse_to_disturb(old, activity.jobs(new), going, old.instance_type != new.instance_type)
