"""What a job takes of a cluster, or why it can never run there."""

import sys
from typing import Any

from tpi import text
from tpi.errors import BadInput
from tpi.formats import image_reference
from tpi.formats.descriptor import Descriptor, Limits, Node
from tpi.node.runner import environment
from tpi.node.slurm import priorities

Table = dict[str, Any]
_AMOUNTS = ("gpus", "cpus", "memory_mb")
_ELSEWHERE = "Ask for less, or push to another cluster."


def place(spec: Table, needs: Table, cluster: Descriptor, user: str) -> Table:
    """`resources` is what the job has of each node, and `plan` is the rest of what its runner and Slurm need."""
    workers = cluster.workers
    node = {key: min(getattr(worker, key) for worker in workers) for key in _AMOUNTS}
    shape = f"cluster '{cluster.id}' ({cluster.instance_type})"
    _check_software(spec, needs, cluster, workers[0], shape)

    least, most = needs["nodes"] or [min(spec["replicas"] or 1, len(workers))] * 2
    if least > len(workers):
        raise BadInput(f"nodes = {spec['nodes']}: {shape} has only {text.count(len(workers), 'worker')}. {_ELSEWHERE}")
    ranks = None
    if needs["roles"]:
        ranks = _pack(needs["roles"], node, range(least, (most if needs["nodes"] else len(workers)) + 1), shape)
        resources = {key: max(sum(rank[key] for rank in placed) for placed in ranks) for key in _AMOUNTS}
        least = most = len(ranks)
    else:
        resources = _share(needs, node, shape)
    if (scratch := sum(needs["scratch_mb"].values())) >= resources["memory_mb"]:
        has = text.size(resources["memory_mb"] << 20)
        raise BadInput(f"scratch: {text.size(scratch << 20)} would take all of the job's memory, which is {has}.")

    plan = {
        "nodes": [least, min(most, len(workers))],
        "ranks": ranks,
        "priority": spec["priority"],
        "time_limit": needs["time_limit"],
        "image": spec["image"] and image_reference.resolve(spec["image"], cluster.images),
        "volumes": [_volume(entry, cluster) for entry in spec["volumes"]],
        "scratch_mb": needs["scratch_mb"],
    }
    limits = cluster.scheduling.get("limits", {}).get(user, {})
    return {"resources": resources, "plan": plan | _within(limits, plan, resources["gpus"], cluster.id)}


def _check_software(spec: Table, needs: Table, cluster: Descriptor, worker: Node, shape: str) -> None:
    if needs["gpu_model"] and needs["gpu_model"] != worker.gpu_model:
        raise BadInput(
            f"instance_type asks for {needs['gpu_model']} GPUs, which {shape} does not have. "
            "Change it, or push to another cluster."
        )
    if not environment.interpreter(wanted := spec["python"]):
        raise BadInput(
            f"python = \"{wanted}\": the nodes of cluster '{cluster.id}' have Python "
            f"{sys.version_info.major}.{sys.version_info.minor} and no python{wanted}. Remove the key to use theirs."
        )


def _share(needs: Table, node: Table, shape: str, under: str = "") -> dict[str, int]:
    """GPUs default to all of a node's; cores and memory, to the same share of the node."""
    for key in _AMOUNTS:
        if (needs[key] or 0) > node[key]:
            asked, had = (text.size(n << 20) if key == "memory_mb" else n for n in (needs[key], node[key]))
            name = under + key.removesuffix("_mb")
            raise BadInput(f"{name} = {asked}: a node of {shape} has only {had}. {_ELSEWHERE}")
    gpus = node["gpus"] if needs["gpus"] is None else needs["gpus"]
    cpus = needs["cpus"] or (max(1, node["cpus"] * gpus // node["gpus"]) if node["gpus"] else node["cpus"])
    return {"gpus": gpus, "cpus": cpus, "memory_mb": needs["memory_mb"] or node["memory_mb"] * cpus // node["cpus"]}


def _pack(roles: list[Table], node: Table, counts: range, shape: str) -> list[list[Table]]:
    """Each node's ranks, on the fewest nodes that they fit. The largest go first, each to the emptiest node."""
    ranks: list[Table] = []
    for role in roles:
        needs = role | {"cpus": role["cpus"] or (None if role["gpus"] else 1)}
        size = _share(needs, node, shape, f"roles.{role['role']}.")
        ranks += [{"rank": len(ranks) + index, "role": role["role"], **size} for index in range(role["count"])]
    if len(ranks) < counts[0]:
        raise BadInput(f"nodes = {counts[0]}: the roles have only {text.count(len(ranks), 'rank')}.")

    def fullness(amounts: Table) -> float:
        return float(max(amounts[key] / (node[key] or 1) for key in _AMOUNTS))

    needed = fullness({key: sum(rank[key] for rank in ranks) for key in _AMOUNTS})
    for count in (count for count in counts if count >= needed):
        placed: list[list[Table]] = [[] for _ in range(count)]
        used = [dict.fromkeys(_AMOUNTS, 0) for _ in range(count)]
        for rank in [ranks[0], *sorted(ranks[1:], key=fullness, reverse=True)]:
            room = [i for i in range(count) if all(used[i][key] + rank[key] <= node[key] for key in _AMOUNTS)]
            if not room:
                break
            index = min(room, key=lambda i: (fullness(used[i]), len(placed[i])))
            placed[index].append(rank)
            used[index] = {key: used[index][key] + rank[key] for key in _AMOUNTS}
        else:
            return [sorted(on_node, key=lambda rank: rank["rank"]) for on_node in placed]
    raise BadInput(f"roles: {len(ranks)} ranks do not fit on {text.count(counts[-1], 'node')} of {shape}. {_ELSEWHERE}")


def _volume(entry: str, cluster: Descriptor) -> Table:
    source, path, *mode = entry.split(":")
    storage, _, folder = source.partition("/")
    mounts = {mount["id"]: mount for mount in cluster.mounts}
    if storage not in mounts:
        advice = text.suggest(storage, mounts) or f" See `tpi cluster attach {cluster.id} {storage}`."
        raise BadInput(f"volumes: '{storage}' is not attached to cluster '{cluster.id}'.{advice}")
    return {"mount": mounts[storage]["path"], "folder": folder, "path": path, "read_only": bool(mode)}


def _within(limits: Limits, plan: Table, gpus: int, cluster: str) -> Table:
    """What the job leaves open is set to suit the user's limits. Slurm enforces them too, in fewer words."""
    yours, (least, most) = f"your limit on cluster '{cluster}' is", plan["nodes"]
    highest, longest = limits.get("priority", priorities.PRIORITIES[-1]), limits.get("time")
    if (plan["priority"] or 0) > highest:
        raise BadInput(f"priority = {plan['priority']}: {yours} {highest}.")
    if longest and (plan["time_limit"] or 0) > longest:
        raise BadInput(f"time_limit = {text.duration(plan['time_limit'])}: {yours} {text.duration(longest)}.")
    if gpus and "gpus" in limits:
        if gpus * least > limits["gpus"]:
            raise BadInput(
                f"The job takes {text.count(gpus * least, 'GPU')}, and {yours} {limits['gpus']}. Set `gpus`."
            )
        most = min(most, limits["gpus"] // gpus)
    return {
        "nodes": [least, most],
        "priority": plan["priority"] or min(priorities.DEFAULT_PRIORITY, highest),
        "time_limit": plan["time_limit"] or longest,
    }
